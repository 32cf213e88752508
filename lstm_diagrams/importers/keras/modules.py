"""Find the recurrent modules of a Keras file, without importing Keras."""

import re
from functools import cache, partial
from pathlib import Path

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import StrPath
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.container import SavedKerasModel, open_saved_model
from lstm_diagrams.importers.keras.hdf5 import translate_read_errors
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasWeight, format_weights_path
from lstm_diagrams.importers.keras.runtime import find_unrunnable_reason, load_keras_model
from lstm_diagrams.importers.keras.stacks import collect_configured_stacks, list_module_candidates
from lstm_diagrams.importers.keras.topology import KerasTopology
from lstm_diagrams.importers.keras.weight_layout import locate_weights, read_layout
from lstm_diagrams.importers.keras.weights_only import infer_stacks
from lstm_diagrams.importers.keras.whole_model import ModelHost
from lstm_diagrams.importers.module_selection import ModuleCandidate

_KERAS_1_WEIGHT_NAME = re.compile(r"_U(_[iz])?(:0)?$")


def find_modules(path: StrPath, options: ModelOptions) -> list[ModuleCandidate]:
    """List the stacks that the config in `path` describes, then those inferred from the remaining weights."""
    saved = open_saved_model(Path(path))
    with translate_read_errors(path):
        return [
            candidate._replace(read=translate_read_errors(path)(candidate.read))
            for candidate in _list_candidates(saved, options, Path(path))
        ]


def _list_candidates(saved: SavedKerasModel, options: ModelOptions, source: Path) -> list[ModuleCandidate]:
    if (
        saved.version.startswith("1.")
        if saved.version
        else any(map(_KERAS_1_WEIGHT_NAME.search, saved.listing.datasets))
    ):
        raise Error(f"{source}: Keras 1 files are not supported. Load the file in Keras 2 and save it again.")
    layout = read_layout(saved.listing, source)
    if sum(weights.role == "cell" for weights in layout.weights_by_path.values()) > limits.KERAS_RECURRENT_LAYERS:
        raise Error(f"{source}: the recurrent layer count exceeds the limit of {limits.KERAS_RECURRENT_LAYERS:,}.")
    topology = KerasTopology(saved.config or {"class_name": "", "config": {}}, source)
    cells = [cell for call in topology.calls for direction in call.layer.directions for cell in direction]
    paths = locate_weights(layout, [*cells, *topology.tables.values()])

    def get_arrays(cell: KerasCell) -> tuple[KerasWeight, ...]:
        return layout.weights_by_path[paths[cell.layer_path]].arrays if cell.layer_path in paths else ()

    stacks = collect_configured_stacks(topology, get_arrays)
    tables = {name: table._replace(arrays=get_arrays(table)) for name, table in topology.tables.items()}
    # The remaining weights belong to subclassed models and layers, whose config omits their children.
    located_paths = set(paths.values())
    rejected_paths = [
        cell.layer_path for cell in cells if cell.layer_path and (cell.config is None or cell.layer_path not in paths)
    ]
    rejected_prefixes = tuple(
        f"{layer_path[0].key}#" if layout.is_ordered else f"{format_weights_path(layer_path)}/"
        for layer_path in rejected_paths
    )
    unconfigured_weights = [
        weights
        for path, weights in layout.weights_by_path.items()
        if path not in located_paths and not path.startswith(rejected_prefixes)
    ]
    tables |= {
        weights.names[0]: KerasCell(None, arrays=weights.arrays)
        for weights in unconfigured_weights
        if weights.role == "embedding"
    }
    stacks += infer_stacks(unconfigured_weights, layout.is_ordered)
    load = cache(partial(load_keras_model, source))
    host = ModelHost(source, saved.version, topology.input_specs, load, find_unrunnable_reason(saved))
    return list_module_candidates(stacks, tables, options, host)
