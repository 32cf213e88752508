"""The heat map in the value label of a matrix or an image."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.shapes import Paint, Path, PathCommand, Rect, Shape
from lstm_diagrams.styling.theme import Theme, mix_colours

MAX_TILES = 32  # on each axis; a longer axis is divided into this many blocks
COLOUR_LEVELS = 24  # on each side of zero
_MAX_SEPARATED_TILES = 8  # on each axis; smaller tiles have no gaps between them


class LabelHeatmap(NamedTuple):
    """A grid of `row_count` × `column_count` values in `box`. Its colours saturate at ±`limit`."""

    box: Box
    row_count: int
    column_count: int
    limit: float

    @property
    def tile_inset(self) -> float:
        """The gap around each tile. Dense tiles overlap slightly, or antialiasing would draw seams between them."""
        return 0.02 if max(self.row_count, self.column_count) <= _MAX_SEPARATED_TILES else -0.008

    def get_row_box(self, row: int) -> Box:
        """Return the box of the tiles that contain `row`."""
        left, top, right, bottom = self.box
        starts = list_block_starts(self.row_count)
        height, index = (bottom - top) / (len(starts) - 1), sum(start <= row for start in starts) - 1
        return left, top + index * height, right, top + (index + 1) * height


def list_block_starts(length: int) -> list[int]:
    """Divide an axis of `length` into at most `MAX_TILES` blocks. Return their start indices, and then `length`."""
    block_count = min(length, MAX_TILES)
    return [index * length // block_count for index in range(block_count + 1)]


def _get_intensity(theme: Theme, fraction: float) -> float:
    fraction = min(1.0, max(-1.0, fraction))
    return (fraction + 1) / 2 if theme.has_grey_signs else abs(fraction)


def get_tile_colour(theme: Theme, fraction: float) -> str:
    """Return the colour for `fraction`, a value divided by the colour limit. Greyscale runs from light to dark."""
    if math.isnan(fraction):
        return theme.muted
    level = round(COLOUR_LEVELS * _get_intensity(theme, fraction)) / COLOUR_LEVELS
    end_colour = theme.positive if fraction > 0 or theme.has_grey_signs else theme.negative
    return mix_colours(theme.tint_colour(theme.key, 0.07), end_colour, level)


def get_number_colour(theme: Theme, fraction: float) -> str:
    """Return the text colour for a heatmap cell whose value is `fraction` of the colour scale's limit."""
    return theme.card if _get_intensity(theme, fraction) > (0.5 if theme.has_grey_signs else 0.72) else theme.ink


def draw_tiles(theme: Theme, heatmap: LabelHeatmap, values: Sequence[float]) -> list[Shape]:
    """Draw the row-major `values`, as one path for each colour. A block shows its value of largest magnitude."""
    left, top, right, bottom = heatmap.box
    rows, columns = (list(pairwise(list_block_starts(n))) for n in (heatmap.row_count, heatmap.column_count))
    width, height = (right - left) / len(columns), (bottom - top) / len(rows)
    inset = heatmap.tile_inset
    commands_by_colour: dict[str, list[PathCommand]] = {}
    for row_index, row_range in enumerate(rows):
        offsets = [row * heatmap.column_count for row in range(*row_range)]
        y0, y1 = top + row_index * height + inset, top + (row_index + 1) * height - inset
        for column_index, (start, stop) in enumerate(columns):
            value = max((value for offset in offsets for value in values[offset + start : offset + stop]), key=abs)
            x0, x1 = left + column_index * width + inset, left + (column_index + 1) * width - inset
            commands = commands_by_colour.setdefault(get_tile_colour(theme, value / heatmap.limit), [])
            commands += [("M", x0, y0), ("L", x1, y0), ("L", x1, y1), ("L", x0, y1), ("Z",)]
    return [Path(commands, Paint(colour)) for colour, commands in commands_by_colour.items()]


def draw_row_frame(theme: Theme, heatmap: LabelHeatmap, row: int) -> list[Shape]:
    """Draw a frame around `row`, with a halo for contrast. The frame is outset on a thin row to avoid covering it."""
    left, top, right, bottom = heatmap.get_row_box(row)
    margin, width = (0.0, 0.06) if bottom - top > 0.3 else (0.045, 0.045)
    box = left - 0.03, top - margin, right - left + 0.06, bottom - top + 2 * margin
    return [Rect(*box, paint, 0.06) for paint in (Paint(None, theme.card, width + 0.05), Paint(None, theme.ink, width))]
