"""Wires as shapes: rounded bends, arrowheads, junction dots and gaps at crossings."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.scene.shapes import Circle, Paint, Path, PathCommand, Shape

type Point = tuple[float, float]
BEND_RADIUS = 0.65
CROSSING_GAP = 0.62  # in a wire that passes under another
RIBBON_WIDTH, _STRAND_WIDTH = 0.38, 0.075
_BEZIER_HANDLE = 0.5523  # of a Bézier quarter circle
_HEAD_OVERLAP = 0.7  # of an arrowhead's length: how far short of the tip its line stops


class StrokeStyle(NamedTuple):
    colour: str
    is_thick: bool = False  # it is on a memory's path
    is_dashed: bool = False  # it carries a value of the previous step
    is_thin: bool = False  # it carries one number
    ribbon_fill: str = ""  # set if it carries a matrix: the colour between its three strands
    width_factor: float = 1.0  # of its line; a ribbon ignores it

    @property
    def paint(self) -> Paint:
        """The paint of the wire's stroke."""
        if self.ribbon_fill:
            return Paint(None, self.colour, RIBBON_WIDTH, (0.5, 0.2) if self.is_dashed else ())
        if self.is_thick:
            width, dash = 0.14, (0.36, 0.2)
        else:
            width, dash = 0.045 if self.is_thin else 0.075, (0.28, 0.18)
        return Paint(None, self.colour, self.width_factor * width, dash if self.is_dashed else ())

    @property
    def head_length(self) -> float:
        """The length of the wire's arrowheads."""
        if self.ribbon_fill:
            return 0.66
        if self.is_thick:
            return 0.54
        return 0.35 if self.is_thin else 0.42


def _draw_line(commands: Sequence[PathCommand], style: StrokeStyle) -> list[Shape]:
    """Stroke `commands`. A ribbon is three overlaid strokes, so that its strands stay parallel in bends."""
    paints = [style.paint]
    if style.ribbon_fill:
        inner_paint = style.paint._replace(stroke=style.ribbon_fill, width=RIBBON_WIDTH - 2 * _STRAND_WIDTH)
        paints += [inner_paint, style.paint._replace(width=_STRAND_WIDTH)]
    return [Path(commands, paint) for paint in paints]


def move_point_towards(start: Point, target: Point, distance: float) -> Point:
    """Return the point at `distance` from `start` in the direction of `target`."""
    fraction = distance / (math.dist(start, target) or 1)
    return start[0] + fraction * (target[0] - start[0]), start[1] + fraction * (target[1] - start[1])


def round_corners(points: Sequence[Point], radius: float = BEND_RADIUS) -> list[PathCommand]:
    """Return the path through `points`, with each bend rounded to at most `radius`."""
    commands: list[PathCommand] = [("M", *points[0])]
    last = len(points) - 2
    for index in range(1, last + 1):
        before, corner, after = points[index - 1 : index + 2]
        if any(abs(before[axis] - corner[axis]) + abs(after[axis] - corner[axis]) < 1e-6 for axis in (0, 1)):
            continue  # no bend
        # A segment between two bends gives half its length to each.
        length_before = math.dist(before, corner) / (2 if index > 1 else 1)
        length_after = math.dist(corner, after) / (2 if index < last else 1)
        bend_radius = min(radius, length_before, length_after)
        handles = (move_point_towards(corner, other, bend_radius * (1 - _BEZIER_HANDLE)) for other in (before, after))
        commands.append(("L", *move_point_towards(corner, before, bend_radius)))
        commands.append(("C", *next(handles), *next(handles), *move_point_towards(corner, after, bend_radius)))
    return [*commands, ("L", *points[-1])]


def draw_arrowhead(before: Point, tip: Point, style: StrokeStyle) -> Path:
    """Draw an arrowhead that arrives at `tip` from the direction of `before`."""
    (x, y), (back_x, back_y) = tip, move_point_towards(tip, before, style.head_length)
    dx, dy = back_x - x, back_y - y
    spread, depth = (0.62, 1.0) if style.ribbon_fill else (0.4, 0.8)  # relative to the length
    left, right = (("L", back_x + side * dy, back_y - side * dx) for side in (spread, -spread))
    return Path([("M", x, y), left, ("L", x + depth * dx, y + depth * dy), right, ("Z",)], Paint(style.colour))


def draw_junction(point: Point, style: StrokeStyle) -> Circle:
    """Draw the dot at which a wire forks."""
    if style.ribbon_fill:
        return Circle(*point, 0.33, Paint(style.colour))
    return Circle(*point, 0.21 if style.is_thick else 0.155, Paint(style.colour))


def draw_wire(
    points: Sequence[Point],
    style: StrokeStyle,
    has_arrowhead: bool = True,
    gaps: Sequence[int] = (),
    ribbon_gaps: Sequence[int] = (),
) -> list[Shape]:
    """Draw a wire through `points`, with a gap at each index in `gaps` and a wider gap at those in `ribbon_gaps`."""
    ends = list(points)
    half_gaps = {index: (CROSSING_GAP + (0.3 if index in ribbon_gaps else 0)) / 2 for index in gaps}
    if has_arrowhead:
        ends[-1] = move_point_towards(points[-1], points[-2], _HEAD_OVERLAP * style.head_length)
    shapes: list[Shape] = []
    for first, last in pairwise([0, *gaps, len(ends) - 1]):
        part = ends[first : last + 1]
        if first in gaps:
            part[0] = move_point_towards(part[0], part[1], half_gaps[first])
        if last in gaps:
            part[-1] = move_point_towards(part[-1], part[-2], half_gaps[last])
        shapes += _draw_line(round_corners(part), style)
    return [*shapes, draw_arrowhead(points[-2], points[-1], style)] if has_arrowhead else shapes


class Arc(NamedTuple):
    """An anticlockwise arc. Angles are in degrees from the positive x axis."""

    centre: Point
    radius: float
    start_angle: float
    end_angle: float

    def get_point(self, angle: float) -> Point:
        """Return the point of the circle at `angle`."""
        (x, y), radians = self.centre, math.radians(angle)
        return x + self.radius * math.cos(radians), y - self.radius * math.sin(radians)

    def sample_points(self) -> tuple[Point, ...]:
        """Return evenly spaced points from the start to the end, at most 15 degrees apart."""
        sweep = self.end_angle - self.start_angle
        count = math.ceil(sweep / 15)
        return tuple(self.get_point(self.start_angle + sweep * index / count) for index in range(count + 1))

    def get_arrowhead_points(self, style: StrokeStyle) -> tuple[Point, Point]:
        """Return the tail and the tip of an arrowhead at the end."""
        tail_angle = self.end_angle - math.degrees(style.head_length / self.radius)
        return self.get_point(tail_angle), self.get_point(self.end_angle)


def draw_arc(arc: Arc, style: StrokeStyle, has_arrowhead: bool = True) -> list[Shape]:
    """Draw a wire along `arc`, as Bézier curves of at most 90 degrees."""
    head_angle = math.degrees(style.head_length / arc.radius) if has_arrowhead else 0.0
    count = math.ceil((arc.end_angle - arc.start_angle) / 90)
    sweep = (arc.end_angle - _HEAD_OVERLAP * head_angle - arc.start_angle) / count
    handle_angle = math.degrees(math.atan(4 / 3 * math.tan(math.radians(sweep) / 4)))
    handles = arc._replace(radius=arc.radius / math.cos(math.radians(handle_angle)))
    commands: list[PathCommand] = [("M", *arc.get_point(arc.start_angle))]
    for start, end in pairwise(arc.start_angle + sweep * index for index in range(count + 1)):
        first, second = handles.get_point(start + handle_angle), handles.get_point(end - handle_angle)
        commands.append(("C", *first, *second, *arc.get_point(end)))
    lines = _draw_line(commands, style)
    return [*lines, draw_arrowhead(*arc.get_arrowhead_points(style), style)] if has_arrowhead else lines
