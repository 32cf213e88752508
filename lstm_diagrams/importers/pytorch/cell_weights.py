"""Read a cell's weights from a state dict file whose keys are the cell's parameter names."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import check_keys
from lstm_diagrams.importers.pytorch.contents import LazyTensor
from lstm_diagrams.importers.pytorch.file_formats import read_contents
from lstm_diagrams.runtime.caveats import format_list


def read_state_dict(path: Path, names: Collection[str]) -> Mapping[str, Any]:
    """Return the tensors of the module in `path` that matches the most `names`, without executing pickle code."""
    modules: dict[str, dict[str, LazyTensor]] = defaultdict(dict)
    for key, tensor in read_contents(path).tensors.items():
        prefix, _, name = key.rpartition(".")
        modules[prefix][name] = tensor
    match_counts = {prefix: len(tensors.keys() & names) for prefix, tensors in modules.items()}
    if not (max_count := max(match_counts.values(), default=0)):
        raise Error(
            f"{path}: no key is one of the cell's parameters ({', '.join(names)}). "
            "For a built-in PyTorch layer, pass it as the subject, without a cell."
        )
    prefixes = [prefix for prefix, count in match_counts.items() if count == max_count]
    if len(prefixes) > 1:
        raise Error(
            f"{path}: {len(prefixes)} modules have the cell's parameters: {format_list(prefixes)}. "
            "Save the state dict of one of them."
        )
    check_keys(modules[prefixes[0]], names, path)
    try:
        return {name: tensor.read() for name, tensor in modules[prefixes[0]].items()}
    except Error as error:
        raise Error(f"{path}: {error}") from None
