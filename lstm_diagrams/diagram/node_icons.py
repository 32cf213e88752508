"""The pictograms inside nodes: Σ, the curves of activations, and the icons of operations that mix entries."""

import math
from collections.abc import Sequence
from functools import lru_cache

from lstm_diagrams.ir.operations import OPERATIONS, Op, evaluate_scalar
from lstm_diagrams.scene.shapes import Circle, Paint, Path, PathCommand, Rect, Shape
from lstm_diagrams.scene.strokes import Point

_PLOT_DOMAINS = {"log": (0.06, 4), "sqrt": (0, 4), "exp": (-2, 2), "sigmoid": (-5, 5)}
_GRID_PITCH, _GRID_CELL = 0.28, 0.22  # of the 3 × 3 grid that stands for a matrix
_GRID_SIDE = 2 * _GRID_PITCH + _GRID_CELL
_BAR_WIDTH = 0.2  # of the bar that stands for a vector
_MAX_CHUNKS = 8  # more chunks are drawn as this many


def _draw_polyline(points: Sequence[Point], colour: str, width: float) -> Path:
    return Path([("M", *points[0]), *(("L", *point) for point in points[1:])], Paint(None, colour, width))


def draw_sigma(position: Point, half_height: float, colour: str) -> Path:
    """Draw a Σ centred on `position`."""
    (x, y), half_width = position, 0.74 * half_height
    left, top, right, bottom = x - half_width, y - half_height, x + half_width, y + half_height
    points = [(right, top), (left, top), (x + 0.1 * half_width, y), (left, bottom), (right, bottom)]
    return _draw_polyline(points, colour, 0.27 * half_height)


def draw_asterisk(position: Point, half_height: float, colour: str) -> Path:
    """Draw a six-pointed ∗ centred on `position`."""
    (x, y), commands = position, list[PathCommand]()
    for angle in map(math.radians, (30, 90, 150)):
        dx, dy = 1.12 * half_height * math.cos(angle), 1.12 * half_height * math.sin(angle)
        commands += [("M", x - dx, y - dy), ("L", x + dx, y + dy)]
    return Path(commands, Paint(None, colour, 0.3 * half_height))


def draw_sign(op: str, product_symbol: str, radius: float, colour: str) -> list[Shape]:
    """Draw the sign of the addition, multiplication or division `op` for a circle of `radius` at the origin."""
    length, paint = 0.56 * radius, Paint(None, colour, 0.15 * radius)
    horizontal: list[PathCommand] = [("M", -length, 0), ("L", length, 0)]
    if op == Op.ADD:
        return [Path([*horizontal, ("M", 0, -length), ("L", 0, length)], paint)]
    if op == Op.DIVIDE:
        dots = (Circle(0, side * 0.42 * radius, 0.12 * radius, Paint(colour)) for side in (-1, 1))
        return [Path(horizontal, paint), *dots]
    if product_symbol == r"\odot":
        return [Circle(0, 0, 0.24 * radius, Paint(colour))]
    if product_symbol == r"\circ":
        return [Circle(0, 0, 0.32 * radius, paint)]
    if product_symbol == r"\ast":
        return [draw_asterisk((0, 0), 0.5 * radius, colour)]
    end = 0.76 * length
    return [Path([("M", -end, -end), ("L", end, end), ("M", -end, end), ("L", end, -end)], paint)]


@lru_cache(maxsize=64)
def _sample_function(function: str, settings: tuple[float, ...]) -> list[float]:
    """Sample `function` at 17 evenly spaced arguments, scaled to [0, 1]. Return [] if a sample is not finite."""
    start, end = _PLOT_DOMAINS.get(function, (-3, 3))
    samples = [evaluate_scalar(function, start + (end - start) * index / 16, settings) for index in range(17)]
    low, high = min(samples), max(samples)
    return [(value - low) / (high - low or 1) for value in samples] if all(map(math.isfinite, samples)) else []


def draw_function_curve(
    function: str, settings: tuple[float, ...], position: Point, half_width: float, colour: str
) -> list[Shape]:
    """Plot `function` around `position`, or draw three bars if it is not elementwise."""
    x, y = position
    if OPERATIONS[function].mixes_units:
        bars = (
            (x + index * 0.6 * half_width, half_width * height) for index, height in enumerate((0.35, 1.15, 0.6), -1)
        )
        return [Rect(left - 0.09, y + 0.55 * half_width - height, 0.18, height, Paint(colour)) for left, height in bars]
    levels = enumerate(_sample_function(function, settings))
    points = [(x + half_width * (index / 8 - 1), y + half_width * (0.55 - 1.1 * level)) for index, level in levels]
    return [_draw_polyline(points, colour, 0.06)] if points else []


def _draw_grid(left: float, top: float, colour: str, scale: float = 1.0) -> list[Shape]:
    pitch, side = scale * _GRID_PITCH, scale * _GRID_CELL
    return [
        Rect(left + column * pitch, top + row * pitch, side, side, Paint(colour), 0.03)
        for row in range(3)
        for column in range(3)
    ]


def _draw_column(left: float, top: float, colour: str) -> Rect:
    return Rect(left, top, _BAR_WIDTH, _GRID_SIDE, Paint(colour), 0.05)


def _draw_row(left: float, top: float, colour: str) -> Rect:
    return Rect(left, top, _GRID_SIDE, _BAR_WIDTH, Paint(colour), 0.05)


def draw_product_icon(op: str, first_colour: str, second_colour: str, result_colour: str) -> list[Shape]:
    """Draw the operands of the matrix or vector product `op` as grids and bars, centred on the origin."""
    middle = -_GRID_SIDE / 2
    match op:
        case Op.OUTER:
            bars = _draw_column(-0.54, -0.24, first_colour), _draw_row(-0.24, -0.54, second_colour)
            return [*bars, *_draw_grid(-0.24, -0.24, result_colour)]
        case Op.MATVEC:
            return [*_draw_grid(-0.55, middle, first_colour), _draw_column(0.35, middle, second_colour)]
        case Op.DOT:
            return [_draw_row(-0.55, -_BAR_WIDTH / 2, first_colour), _draw_column(0.35, middle, second_colour)]
        case _:
            return [*_draw_grid(-0.61, -0.27, first_colour, 0.7), *_draw_grid(0.065, -0.27, second_colour, 0.7)]


def draw_transposed_read_icon(matrix_colour: str, vector_colour: str, ink: str) -> list[Shape]:
    """Draw a grid with a superscript ⊤, and then a column, centred on the origin."""
    mark = Path(
        [("M", 0.01, -0.56), ("L", 0.31, -0.56), ("M", 0.16, -0.56), ("L", 0.16, -0.24)], Paint(None, ink, 0.055)
    )
    return [*_draw_grid(-0.61, -0.26, matrix_colour, 0.85), mark, _draw_column(0.41, -0.36, vector_colour)]


def draw_bell_curve(y: float, colour: str) -> list[Shape]:
    """Draw a normal density, the icon of a standardised vector, centred at the height `y`."""
    points = [(index / 20, y + 0.2 - 0.44 * math.exp(-((index / 4) ** 2))) for index in range(-9, 10)]
    return [_draw_polyline(points, colour, 0.06)]


def draw_chunk_icon(count: int, index: int, y: float, colour: str, other_colour: str) -> list[Shape]:
    """Draw a row of `count` segments at the height `y`, with segment `index` in `colour`."""
    if count > _MAX_CHUNKS:
        count, index = _MAX_CHUNKS, index * _MAX_CHUNKS // count
    pitch = 1.2 / count
    paints = (Paint(colour if segment == index else other_colour) for segment in range(count))
    return [Rect(-0.58 + i * pitch, y - 0.16, pitch - 0.04, 0.32, paint, 0.03) for i, paint in enumerate(paints)]


def draw_norm_icon(y: float, colour: str) -> list[Shape]:
    """Draw ‖·‖, centred at the height `y`."""
    bars: list[PathCommand] = []
    for x in (-0.33, -0.21, 0.21, 0.33):
        bars += [("M", x, y - 0.26), ("L", x, y + 0.26)]
    return [Path(bars, Paint(None, colour, 0.05)), Circle(0, y, 0.07, Paint(colour))]
