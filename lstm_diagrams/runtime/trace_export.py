"""Write a trace as .npz, .csv or .json. docs/traces.md describes the three."""

import io
import json
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import StrPath, write_file_atomically
from lstm_diagrams.common.option_specs import Selection
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.runtime.layers import Array, LayerDirection
from lstm_diagrams.runtime.signals import find_signal, get_signal_sizes
from lstm_diagrams.runtime.stack import concatenate_directions
from lstm_diagrams.runtime.validation import resolve_index, resolve_steps

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model
    from lstm_diagrams.runtime.trace import DirectionTrace, Trace

FORMAT_VERSION = 1
_CSV_BLOCK_NUMBERS = 1 << 20


class _ExportedSignal(NamedTuple):
    """A signal to save, and the directions that are concatenated in it."""

    signal: str
    passes: Sequence[DirectionTrace]

    @property
    def shape(self) -> tuple[int, ...]:
        unit_count = sum(layer_direction.sizes[self.signal] for layer_direction in self.passes)
        return unit_count, *self.passes[0].shapes[self.signal][1:]

    def read_rows(self, steps: range) -> Array:
        return concatenate_directions(
            [layer_direction.window(self.signal, slice(steps.start, steps.stop)) for layer_direction in self.passes],
            len(self.shape),
        )


def check_save_limit(model: Model, step_count: int, path: StrPath, selection: Selection) -> None:
    """Raise an error if `selection` exceeds the size limit for the format of `path`. Does not run `model`."""
    steps, suffix = resolve_steps(selection.steps, step_count), Path(path).suffix.lower()
    layer_count = len(model.layers)
    layers = (
        model.layers
        if selection.layer is None
        else [model.layers[resolve_index(selection.layer, layer_count, "layer")]]
    )
    direction = selection.direction
    groups = [
        [
            layer_direction
            for layer_direction in layer.directions
            if direction in (None, _get_direction(layer_direction))
        ]
        for layer in layers
    ]
    passes = [layer_direction for group in groups for layer_direction in group]
    names = dict.fromkeys(name for layer_direction in passes for name in get_signal_sizes(layer_direction))
    cells = [layer_direction.cell for layer_direction in passes]
    signals = {find_signal(name, names, cells, model.name) for name in selection.signals} or names.keys()
    width = sum(
        size
        for group in groups
        for layer_direction in group
        for name, size in get_signal_sizes(layer_direction).items()
        if name in signals and (name not in layer_direction.cell.inputs or layer_direction is group[0])
    )
    limit = limits.SAVED_TEXT_NUMBERS if suffix in (".csv", ".json") else limits.SAVED_NUMBERS
    if width * len(steps) > limit:
        fitting_steps = slice(steps.start, steps.start + max(1, limit // width))
        raise Error(
            f"{path}: {width * len(steps):,} numbers exceed the limit of {limit:,} for {suffix or '.npz'}. "
            f"Choose fewer with {format_option('signals')}, or with {format_option('steps', fitting_steps)}."
        )


def _get_direction(layer_direction: LayerDirection) -> str:
    return "backward" if layer_direction.is_backward else "forward"


def save_trace(trace: Trace, path: StrPath, selection: Selection) -> Path:
    """Write the signals, steps, layer and direction that `selection` names (by default all) to `path`."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise Error(f"{path}: a trace is saved as .npz, .csv or .json. Use one of these suffixes.")
    layers, steps = _select_layers(trace, selection), resolve_steps(selection.steps, trace.steps)
    entries = _collect_signals(trace.model.name, layers, selection.signals)
    check_save_limit(trace.model, trace.steps, path, selection)
    metadata = {
        "format_version": FORMAT_VERSION,
        "model": trace.model.name,
        "seed": trace.model.seed,
        "approximate": trace.model.is_approximate,
        "caveats": [str(caveat) for caveat in trace.caveats],
        "layers": [
            {"layer": passes[0].layer, "directions": [layer_direction.direction for layer_direction in passes]}
            for passes in layers
        ],
        "first_step": steps.start,
        "tokens": trace.tokens and trace.tokens[steps.start : steps.stop],
    }
    file = io.BytesIO()
    _WRITERS[suffix](file, entries, steps, metadata)
    return write_file_atomically(path, file.getvalue())


def _select_layers(trace: Trace, selection: Selection) -> list[Sequence[DirectionTrace]]:
    layers = trace.layers if selection.layer is None else [trace.layers[trace.select(selection.layer).layer]]
    selected = (
        [
            layer_direction
            for layer_direction in layer.directions
            if selection.direction in (None, layer_direction.direction)
        ]
        for layer in layers
    )
    return [passes for passes in selected if passes] or [[trace.select(selection.layer, selection.direction)]]


def _collect_signals(
    model_name: str, layers: Sequence[Sequence[DirectionTrace]], requested: Sequence[str]
) -> dict[str, _ExportedSignal]:
    """Map export keys to signals: plain names for the last layer, and a prefix such as `layer0/` for earlier ones."""
    available = dict.fromkeys(signal for passes in layers for layer_direction in passes for signal in layer_direction)
    cells = [layer_direction.cell for passes in layers for layer_direction in passes]
    signals = [find_signal(name, available, cells, model_name) for name in requested]
    entries = {}
    for passes in layers:
        prefix = "" if passes is layers[-1] else f"layer{passes[0].layer}/"
        for signal in signals or dict.fromkeys(signal for layer_direction in passes for signal in layer_direction):
            if owners := [layer_direction for layer_direction in passes if signal in layer_direction]:
                direction_prefix = "" if len(owners) == len(passes) else f"{owners[0].direction}/"
                entries[prefix + direction_prefix + signal] = _ExportedSignal(
                    signal, owners[:1] if signal in owners[0].cell.inputs else owners
                )
    return entries


def _write_npz(
    file: io.BytesIO, entries: Mapping[str, _ExportedSignal], steps: range, metadata: Mapping[str, Any]
) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def add_array(name: str, array: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)

        for name, entry in entries.items():
            add_array(name, entry.read_rows(steps))
        add_array("meta.json", json.dumps(metadata))


def _format_rows(rows: Array) -> Iterator[str]:
    """Format each row with the shortest digits that round-trip in the precision of `rows`."""
    return (",".join(map(str, row if row.itemsize < 8 else row.tolist())) for row in rows.reshape(len(rows), -1))


def _format_json_array(array: Array) -> str:
    """Format `array`, which has at least two axes, as nested lists."""
    items = map(_format_json_array, array) if array.ndim > 2 else (f"[{row}]" for row in _format_rows(array))
    return f"[{', '.join(items)}]"


def _write_json(
    file: io.BytesIO, entries: Mapping[str, _ExportedSignal], steps: range, metadata: Mapping[str, Any]
) -> None:
    prefix = json.dumps(metadata).removesuffix("}") + ', "signals": {'
    for name, entry in track_progress(entries.items(), "Saving"):
        # JSON has no literal for infinity, but parsers read 1e999 as infinity.
        rows = _format_json_array(entry.read_rows(steps)).replace("inf", "1e999")
        file.write(f"{prefix}\n{json.dumps(name)}: {rows}".encode())
        prefix = ","
    file.write(b"\n}}\n")


def quote_csv_field(text: str) -> str:
    """Return `text` quoted for CSV, prefixed with an apostrophe if it starts with one or with a formula character."""
    start = unicodedata.normalize("NFKC", text).lstrip()[:1]
    formula_guard = "'" if start in ("=", "+", "-", "@", "'") else ""
    return '"' + formula_guard + text.replace('"', '""') + '"'


def _write_csv(
    file: io.BytesIO, entries: Mapping[str, _ExportedSignal], steps: range, metadata: Mapping[str, Any]
) -> None:
    tokens = [quote_csv_field(token) for token in metadata["tokens"] or ()]
    shapes = {f"({name})" if " " in name or "^" in name else name: entry.shape for name, entry in entries.items()}
    names = [
        quote_csv_field(f"{name}[{','.join(map(str, index))}]")
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]
    header = ",".join(["step", *(["token"] if tokens else []), *names, "format_version\n"])
    # Without the byte order mark, Excel reads other scripts in the system's code page.
    file.write(header.encode("utf-8" if all(map(str.isascii, [header, *tokens])) else "utf-8-sig"))
    block_steps = max(1, _CSV_BLOCK_NUMBERS // len(names))
    for start in track_progress(range(0, len(steps), block_steps), "Saving"):
        block = steps[start : start + block_steps]
        texts = [tokens[start : start + block_steps]] if tokens else []
        numbers = [_format_rows(entry.read_rows(block)) for entry in entries.values()]
        for cells in zip(map(str, block), *texts, *numbers, strict=True):
            file.write(f"{','.join(cells)},{FORMAT_VERSION}\n".encode(errors="backslashreplace"))


_WRITERS = {".npz": _write_npz, ".csv": _write_csv, ".json": _write_json}
