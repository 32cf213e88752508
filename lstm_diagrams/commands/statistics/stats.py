"""Statistics of a cell's gates and units over a data set."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.commands.statistics.correlation_page import build_correlation_page
from lstm_diagrams.commands.statistics.gate_page import build_gate_page
from lstm_diagrams.commands.statistics.page import compose_statistics_page
from lstm_diagrams.commands.statistics.runs import MeasuredSubject, measure_subjects
from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.runtime.statistics import DirectionStatistics
from lstm_diagrams.runtime.trace_export import quote_csv_field
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import RenderContext


class StatisticsFigure(Figure):
    """The figure that `stats` returns. Saved as .csv, it is the table `unit_statistics`.

    Attributes:
        unit_statistics: A dict of columns, with one row for each unit of each subject, layer and direction.
    """

    suffixes = (".svg", ".png", ".pdf", ".tex", ".pptx", ".drawio", ".csv")

    def __init__(self, scene: Scene, name: str, subjects: Sequence[MeasuredSubject]) -> None:
        super().__init__(scene, name, [measured.subject for measured in subjects])
        parts = [
            dict(_list_columns(measured.subject.name, direction))
            for measured in subjects
            for direction in measured.directions
        ]
        self.unit_statistics: dict[str, NDArray[Any]] = {
            name: np.concatenate([part.get(name, np.full(len(part["unit"]), np.nan)) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part)
        }
        self.notes = tuple(dict.fromkeys(note for measured in subjects for note in measured.batch.notes))
        self.name = f"{name}-{zlib.crc32(self._encode('.csv')):08x}"  # results of different data never share a name

    def _encode(self, suffix: str) -> bytes:
        if suffix != ".csv":
            return super()._encode(suffix)
        rows = [self.unit_statistics, *zip(*(column.tolist() for column in self.unit_statistics.values()), strict=True)]
        return "".join(",".join(map(_format_field, row)) + "\n" for row in rows).encode()


def _format_field(value: object) -> str:
    if isinstance(value, float) and np.isnan(value):
        return ""
    return quote_csv_field(value) if isinstance(value, str) else str(value)


def _list_columns(name: str, direction: DirectionStatistics) -> Iterator[tuple[str, NDArray[Any]]]:
    count = len(direction.is_dead)
    half_lives = np.full((3, count), np.nan) if direction.half_lives is None else direction.half_lives
    yield "subject", np.full(count, name)
    yield "layer", np.full(count, direction.position[0])
    yield "direction", np.full(count, "backward" if direction.is_backward else "forward")
    yield "unit", np.arange(count)
    yield from (("half_life", half_lives[1]), ("half_life_p10", half_lives[0]), ("half_life_p90", half_lives[2]))
    yield from (("is_dead", direction.is_dead), ("is_stuck", direction.is_stuck))
    yield "standard_deviation", direction.deviations
    for signal, gate in direction.gates.items():
        yield from (
            (f"{signal}_closed_fraction", gate.closed_fractions),
            (f"{signal}_open_fraction", gate.open_fractions),
        )
    if direction.correlations is not None:
        yield "correlation", direction.correlations


def stats(*subjects: Any, options: CommandOptions) -> StatisticsFigure:
    """Draw the gate saturation statistics of `subjects`, or the correlation of their units with a label."""
    has_labels = options.selection.correlate_with is not None
    if not 0 < len(subjects) <= limits.CURVES:
        raise Error(f"stats: expected a subject count from 1 to the limit of {limits.CURVES}, got {len(subjects)}.")
    if has_labels and len(subjects) > 2:
        raise Error(
            f"{format_option('correlate_with')} takes one subject, or a control and a subject, got {len(subjects)}.",
            "correlate_with",
        )
    context, measured = RenderContext(options.appearance, options.view), measure_subjects(subjects, options)
    content = build_correlation_page(context, measured) if has_labels else build_gate_page(context, measured)
    name = build_default_name([item.subject for item in measured], "units" if has_labels else "stats", options)
    return StatisticsFigure(compose_statistics_page(context, content, measured), name, measured)
