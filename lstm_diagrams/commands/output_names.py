"""The default file name of a result, and the path that it is saved under."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY, StrPath
from lstm_diagrams.common.option_skipping import list_skipped_options
from lstm_diagrams.common.option_specs import OPTION_SPECS, CommandOptions
from lstm_diagrams.importers.subjects import Subject

_MAX_NAME_LENGTH = 64
# The options that appear in a default name, each with its template. A title or a scale does not.
_NAME_TEMPLATES = {
    "style": "{}",
    **{name: name for name in ("overview", "gradients", "folded", "bidirectional", "stack")},
    "show_weights": "weights",
    **dict.fromkeys(("rnn", "activation", "weights", "input", "direction", "focus", "signals", "sort", "task"), "{}"),
    "gate_activation": "gates-{}",
    "text": "text",
    "output_index": "output{}",
    "window_size": "window{}",
    "hidden_size": "n{}",
    "input_size": "d{}",
    "forget_bias": "bias{}",
    **{name: name + "{}" for name in ("seed", "sample", "depth", "unroll", "layer", "step", "steps", "unit")},
    "equations": "equations",
    "legend": "legend",
    "notation": "{}-notation",
    "lang": "{}",
    "theme": "{}",
    "collapse_outer": "collapsed",
    "width": "{}",
}


def _format_name_part(name: str, value: Any) -> str:
    if isinstance(value, slice):
        return "to".join("" if end is None else _format_name_part("step", end) for end in (value.start, value.stop))
    if OPTION_SPECS[name].value_type in ("integer", "number"):
        return str(value).removesuffix(".0").replace("-", "m")  # hyphens separate the parts of a name
    if OPTION_SPECS[name].value_type in ("data", "path"):
        is_file = isinstance(value, str | os.PathLike) and os.path.isfile(os.path.expanduser(value))
        return Path(value).stem if is_file or OPTION_SPECS[name].value_type == "path" else name
    return "-".join(value) if isinstance(value, tuple) else str(value)


def _compute_short_hash(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"[:4]


def build_default_name(subjects: Sequence[Subject], kind: str, options: CommandOptions) -> str:
    """Return a name made of `subjects`, `kind` and the explicit options, such as `lstm-paper-step3-ja`."""
    stem = ("-vs-" if len(subjects) == 2 else "-").join(subject.stem for subject in subjects)
    option_names = options.remove(list_skipped_options()).list_explicit(_NAME_TEMPLATES)
    words = [_NAME_TEMPLATES[name].format(_format_name_part(name, options.get_value(name))) for name in option_names]
    name = "-".join(
        re.findall(
            r"\w+",
            " ".join([f"cell {_compute_short_hash(stem)}" if options.appearance.anonymous else stem, kind, *words]),
        )
    )
    return (
        name
        if len(name) <= _MAX_NAME_LENGTH
        else f"{name[: _MAX_NAME_LENGTH - 5].rstrip('-')}-{_compute_short_hash(name)}"
    )


def compute_data_checksum(subjects: Sequence[Subject]) -> str:
    """Return a checksum of the user's data in `subjects`, or "" if the default name already identifies them."""
    if not any(map(_has_user_data, subjects)):
        return ""
    checksum = 0
    for part in (part for subject in subjects for part in _iterate_data(subject)):
        checksum = zlib.crc32(part.encode(errors="replace") if isinstance(part, str) else part.tobytes(), checksum)
    return f"{checksum:08x}"


def _has_user_data(subject: Subject) -> bool:
    built_in_names = {
        path.stem for directory in ("cells", "examples") for path in (TEMPLATE_DIRECTORY / directory).iterdir()
    }
    if subject.source.strip().lower() in built_in_names:
        return bool(subject.applied_options.list_explicit(("input", "text", "weights", "initial", "vocab")))
    is_local_cell_file = os.path.abspath(subject.source) == os.path.abspath(f"{subject.stem}.toml")
    return subject.model is not None or not is_local_cell_file or subject.stem in built_in_names


def _iterate_data(subject: Subject) -> Iterator[Any]:
    """Yield the checksum inputs of `subject`: its cells, weights and input or, without a model, its path or cell."""
    if subject.model is None:
        yield os.path.abspath(subject.source) if subject.source else str(subject.cell)
        return
    yield subject.name
    for layer in subject.model.layers:
        for layer_direction in layer.directions:
            yield str(layer_direction.cell)
            yield from (*layer_direction.weights.values(), *layer_direction.initial.values())
    if subject.trace is not None:
        yield from (subject.trace.layer_input, repr(subject.trace.tokens))


def is_output_pattern(path: StrPath) -> bool:
    """Return whether `path` uses the default name: it is a directory, or has {} in its last component."""
    text = os.path.expanduser(path)
    return text.endswith(("/", os.sep)) or os.path.isdir(text) or "{}" in os.path.basename(text)


def check_output_suffix(path: StrPath, suffixes: Sequence[str]) -> None:
    """Raise unless the suffix of `path` is in `suffixes`. A directory defaults to the first suffix."""
    if resolve_output_path(path, "name", suffixes[0]).suffix.lower() not in suffixes:
        raise Error(f"{path}: the suffix selects the format, and must be one of {', '.join(suffixes)}.")


def append_checksum(name: str, subjects: Sequence[Subject]) -> str:
    """Return `name` with the data checksum of `subjects`, if any, so that different data get different file names."""
    return "-".join(filter(None, (name, compute_data_checksum(subjects))))


def resolve_output_path(path: StrPath, name: str, suffix: str) -> Path:
    """Return `path` with `name` and `suffix` appended to a directory, or with `name` in place of {}."""
    target = Path(os.path.expanduser(path))
    if "*" in target.name:
        raise Error(f"{path}: * is not expanded. For the default name, write {{}}: 'figures/{{}}{suffix}'.")
    if "{}" in os.path.basename(path):
        return target.with_name(target.name.replace("{}", name))
    return target / (name + suffix) if is_output_pattern(path) else target
