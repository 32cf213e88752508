"""The shapes of an SVG as polylines, computed without the package. Points are complex numbers."""

import cmath
import math
import re
from functools import cached_property, lru_cache

import numpy as np

XLINK = "{http://www.w3.org/1999/xlink}href"
STEP = 0.04  # between the samples of a line, in user units
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ARGUMENTS = {"M": 2, "L": 2, "H": 1, "V": 1, "Q": 4, "C": 6}
_BEZIER_PARAMETERS = [step / 8 for step in range(1, 9)]


def get_tag(element):
    return element.tag.rpartition("}")[2]


def parse_numbers(text):
    return [float(number) for number in re.findall(_NUMBER, text or "")]


class Shape:
    """One polyline. `radius` is half its stroke; `form` is path, circle, rect, image or text (the box of a line)."""

    def __init__(self, points, form, filled=True, radius=0.0, dashed=False):
        points = np.asarray(points, complex)
        self.points = np.append(points, points[0]) if filled or len(points) == 1 else points
        self.form, self.filled, self.radius, self.dashed = form, filled, radius, dashed
        x, y = points.real, points.imag
        self.box = (x.min() - radius, y.min() - radius, x.max() + radius, y.max() + radius)

    @cached_property
    def samples(self):
        lengths = np.append(0, np.cumsum(np.abs(np.diff(self.points))))
        return np.append(np.interp(np.arange(0, lengths[-1], STEP), lengths, self.points), self.points)

    def from_line(self, points):
        """Return the distance from each of `points` to the centre line of the stroke."""
        start, run = self.points[:-1], np.diff(self.points)
        offset = points[:, None] - start
        along = np.clip((offset * run.conj()).real / np.maximum(np.abs(run) ** 2, 1e-18), 0, 1)
        return np.abs(offset - along * run).min(axis=1)

    def holds(self, points):
        """Return a mask of the `points` that lie inside the fill."""
        if not self.filled:
            return np.zeros(len(points), bool)
        start, end = self.points[:-1] - points[:, None], self.points[1:] - points[:, None]
        return np.abs(np.angle(end * start.conj()).sum(axis=1)) > math.pi

    def near(self, points, tolerance):
        """Return the `points` within `tolerance` of the stroke or fill."""
        left, top, right, bottom = self.box
        x, y = points.real, points.imag
        points = points[
            (x >= left - tolerance) & (x <= right + tolerance) & (y >= top - tolerance) & (y <= bottom + tolerance)
        ]
        return (
            points[(self.from_line(points) <= self.radius + tolerance) | self.holds(points)] if len(points) else points
        )


def compute_bounding_box(boxes):
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


def has_box_overlap(a, b, tolerance=0.0):
    return (
        a[0] <= b[2] + tolerance and b[0] <= a[2] + tolerance and a[1] <= b[3] + tolerance and b[1] <= a[3] + tolerance
    )


def is_enclosing_box(outer, inner, tolerance=0.01):
    return all(
        outer[side] - tolerance <= inner[side] and inner[side + 2] <= outer[side + 2] + tolerance for side in (0, 1)
    )


def iterate_contacts(first, second, tolerance=0.0):
    """Yield arrays of the points at which a shape of `first` is within `tolerance` of one of `second`."""
    for a in first:
        for b in second:
            if has_box_overlap(a.box, b.box, tolerance):
                if len(points := b.near(a.samples, a.radius + tolerance)):
                    yield points
                elif a.holds(b.points[:1])[0]:
                    yield b.points[:1]


def find_contact(first, second, tolerance=0.0):
    """Return a point at which two lists of shapes touch, or None."""
    return next((points[0] for points in iterate_contacts(first, second, tolerance)), None)


@lru_cache(maxsize=8192)
def flatten_path(data):
    """Convert SVG path `data` to polylines."""
    lines, current_point = [], 0j
    for letter, text in re.findall(r"([A-DF-Za-df-z])([^A-DF-Za-df-z]*)", data):
        kind, values = letter.upper(), parse_numbers(text)
        if kind == "Z":
            lines[-1].append(current_point := lines[-1][0])
            continue
        for first in range(0, len(values), _ARGUMENTS[kind]):
            arguments, origin = values[first : first + _ARGUMENTS[kind]], current_point if letter.islower() else 0j
            if kind in "HV":
                arguments = (
                    [arguments[0], (current_point - origin).imag]
                    if kind == "H"
                    else [(current_point - origin).real, arguments[0]]
                )
            control = [origin + complex(x, y) for x, y in zip(arguments[::2], arguments[1::2], strict=True)]
            if kind == "M" and not first:
                lines.append([])
            lines[-1] += (
                [_evaluate_bezier([current_point, *control], t) for t in _BEZIER_PARAMETERS]
                if len(control) > 1
                else control
            )
            current_point = control[-1]
    return tuple(np.array(line) for line in lines)


def _evaluate_bezier(points, t):
    last = len(points) - 1
    return sum(math.comb(last, n) * t**n * (1 - t) ** (last - n) * point for n, point in enumerate(points))


@lru_cache(maxsize=8192)
def _compute_path_corners(data):
    points = np.concatenate(flatten_path(data) or [np.zeros(1)])
    return _create_rectangle(points.real.min(), points.imag.min(), points.real.max(), points.imag.max())


def _create_rectangle(left, top, right, bottom, radius=0.0):
    centres = [(right, bottom, -1, -1), (left, bottom, 1, -1), (left, top, 1, 1), (right, top, -1, 1)]
    return np.array(
        [
            complex(x + inward * radius, y + down * radius) + cmath.rect(radius, (quarter + part / 8) * math.pi / 2)
            for quarter, (x, y, inward, down) in enumerate(centres)
            for part in range(9 if radius else 1)
        ]
    )


def append_transform(matrix, text):
    """Append a `transform` attribute to a matrix (a, b, offset), which maps x + iy to a x + b y + offset."""
    for name, arguments in re.findall(r"(\w+)\s*\(([^)]*)\)", text or ""):
        values = parse_numbers(arguments)
        if name == "matrix":
            transform = [complex(*values[index : index + 2]) for index in (0, 2, 4)]
        elif name == "rotate":
            turn, centre = cmath.rect(1, math.radians(values[0])), complex(*values[1:])
            transform = [turn, turn * 1j, centre - turn * centre]
        else:
            transform = {"translate": [1, 1j, complex(*values)], "scale": [values[0], values[-1] * 1j, 0]}[name]
        a, b, offset = (_transform_points(matrix, complex(point)) for point in transform)
        matrix = (a - matrix[2], b - matrix[2], offset)
    return matrix


def _transform_points(matrix, points):
    return matrix[0] * points.real + matrix[1] * points.imag + matrix[2]


def measure_text_box(uses, matrix, definitions):
    """Return the bounding box of the glyphs `uses` as a list of one shape, or of none if they are blank."""
    corners = []
    for use in uses:
        position = complex(float(use.get("x", 0)), float(use.get("y", 0)))
        glyph = definitions.get(use.get(XLINK, "#")[1:])
        if glyph is not None and glyph.get("d"):
            corners.append(
                _transform_points(
                    append_transform(matrix, use.get("transform")), _compute_path_corners(glyph.get("d")) + position
                )
            )
    if not corners:
        return []
    points = np.concatenate(corners)
    return [
        Shape(_create_rectangle(points.real.min(), points.imag.min(), points.real.max(), points.imag.max()), "text")
    ]


def read_shapes(element, matrix, paint):
    """Return the shapes of one drawing element. `paint` holds its own and its inherited attributes."""
    form = get_tag(element)

    def read_attributes(*names):
        return [float(element.get(name, 0)) for name in names]

    if form == "path":
        lines = flatten_path(element.get("d", ""))
    elif form in ("rect", "image"):
        x, y, width, height, radius = read_attributes("x", "y", "width", "height", "rx")
        lines = [_create_rectangle(x, y, x + width, y + height, min(radius, width / 2, height / 2))]
    elif form in ("circle", "ellipse"):
        x, y, radius, across, down = read_attributes("cx", "cy", "r", "rx", "ry")
        turns = np.linspace(0, 2 * math.pi, 33)
        lines = [x + (radius or across) * np.cos(turns) + 1j * (y + (radius or down) * np.sin(turns))]
    elif form in ("line", "polyline", "polygon"):
        values = read_attributes("x1", "y1", "x2", "y2") if form == "line" else parse_numbers(element.get("points"))
        lines, form = [np.array(values[::2]) + 1j * np.array(values[1::2])], "path"
    else:
        return []
    filled, stroked = paint.get("fill") != "none" and get_tag(element) != "line", paint.get("stroke", "none") != "none"
    radius = float(paint.get("stroke-width", 1)) * abs(matrix[0]) / 2 * stroked
    if len(lines) > 24 and filled:  # the bars of a strip count as their box
        lines = [_compute_path_corners(element.get("d"))]
    dashed = paint.get("stroke-dasharray", "none") != "none"
    return [Shape(_transform_points(matrix, line), form, filled, radius, dashed) for line in lines if filled or stroked]
