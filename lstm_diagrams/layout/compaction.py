"""Compact grid lines: find the smallest coordinates at which all items on them keep their clearances."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.spacing import DEFAULT_SPACING, Spacing

type Box = tuple[float, float, float, float]  # left, top, right, bottom
type GridInterval = tuple[float, float, float, float]  # a line and an offset from it for the low edge, then the high

NODE, WIRE, BORDER, VALUE_LABEL, LABEL = range(5)
_MAX_CLEARANCE = 1.0  # the largest clearance between kinds that can overlap
_TOLERANCE = 1e-6  # for rounding
_MIN_GRID_LINE_GAP = 0.02  # gives adjacent grid lines distinct coordinates in a layout file
MIN_COLLINEAR_GAP = 0.15  # between items on one grid line, which no constraint can separate


def compute_bounding_box(boxes: Iterable[Box]) -> Box:
    """Return the bounding box of `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


class LayoutItem(NamedTuple):
    """A box whose edges move with grid lines. Items with the same `owner` need no clearance from each other."""

    spans: tuple[GridInterval, GridInterval]
    kind: int
    owner: object = None


class SeparationConstraint(NamedTuple):
    """Line `high` must be at least `distance` past line `low`; `deficit` is the distance now missing."""

    deficit: float
    axis: int
    low: float
    high: float
    distance: float


class PreferredPosition(NamedTuple):
    """The preferred position of a movable line: a `fraction` of the way between two offsets from lines."""

    start: float
    start_offset: float
    end: float
    end_offset: float
    fraction: float

    def compute_position(self, positions: dict[float, float]) -> float:
        """Return the preferred coordinate, given the current `positions` of all lines."""
        return (1 - self.fraction) * (positions[self.start] + self.start_offset) + self.fraction * (
            positions[self.end] + self.end_offset
        )


class Axis:
    """Grid lines, keyed by grid coordinate. Constraints go from lower to higher lines, so they are acyclic."""

    def __init__(self, lines: Iterable[float]) -> None:
        self.lines = sorted(set(lines))
        self.constraints: dict[float, dict[float, float]] = {line: {} for line in self.lines}
        self.preferred_positions: dict[float, PreferredPosition] = {}
        self.tethers: dict[float, tuple[float, float]] = {}  # line to its base line and maximum distance
        self.positions: dict[float, float] = {}
        self.is_stale, self.is_frozen = True, False
        for low, high in pairwise(self.lines):
            self.require_separation(low, high, _MIN_GRID_LINE_GAP)

    def freeze_positions(self, positions: Mapping[float, float]) -> None:
        """Fix the lines at `positions`. Later constraints have no effect."""
        self.positions, self.is_frozen = dict(positions), True

    def require_separation(self, low: float, high: float, distance: float) -> None:
        """Constrain line `high` to be at least `distance` past line `low`."""
        if self.constraints.setdefault(high, {}).get(low, -1e9) < distance:
            self.constraints.setdefault(low, {})
            self.constraints[high][low] = distance
            self.is_stale = True

    def solve_positions(self) -> None:
        """Position each line at the middle of its feasible range, and each movable line at its preference."""
        if self.is_frozen or not self.is_stale:
            return
        order = sorted(self.constraints)
        lowest, highest = self._compute_ranges(order)
        self.positions = {line: (lowest[line] + highest[line]) / 2 for line in order}
        if self.preferred_positions:
            self._move_to_preferred_positions(order)
        self.is_stale = False

    def _compute_ranges(self, order: list[float]) -> tuple[dict[float, float], dict[float, float]]:
        """Return each line's lowest and highest feasible position on an axis of minimum length."""
        lowest: dict[float, float] = {}
        for line in order:
            position = 0.0 if line == order[0] else -1e9
            for low, distance in self.constraints[line].items():
                if lowest[low] + distance > position:
                    position = lowest[low] + distance
            lowest[line] = position
        highest = dict.fromkeys(order, lowest[order[-1]])
        for line in reversed(order):
            for low, distance in self.constraints[line].items():
                if highest[line] - distance < highest[low]:
                    highest[low] = highest[line] - distance
        return lowest, highest

    def _move_to_preferred_positions(self, order: list[float]) -> None:
        """Move each movable line in `order` to its minimum, then as near its preferred position as is feasible."""
        positions, upper_bounds = self.positions, dict.fromkeys(self.preferred_positions, 1e9)
        for line in sorted(upper_bounds):
            positions[line] = max(positions[low] + distance for low, distance in self.constraints[line].items())
        for line in reversed(order):
            if line in upper_bounds:
                positions[line] = max(
                    positions[line], min(upper_bounds[line], self.preferred_positions[line].compute_position(positions))
                )
            for low, distance in self.constraints[line].items():
                if low in upper_bounds and positions[line] - distance < upper_bounds[low]:
                    upper_bounds[low] = positions[line] - distance


class Compactor:
    """Two axes, and the items that must not overlap."""

    def __init__(self, columns: Iterable[float], rows: Iterable[float], spacing: Spacing = DEFAULT_SPACING) -> None:
        self.spacing = spacing
        self.axes = (Axis(columns), Axis(rows))
        self.items: list[LayoutItem] = []

    def compute_boxes(self) -> list[Box]:
        """Solve both axes, and return the box of each item."""
        for axis in self.axes:
            axis.solve_positions()
        x, y = self.axes[0].positions, self.axes[1].positions
        return [(x[a] + da, y[c] + dc, x[b] + db, y[d] + dd) for ((a, da, b, db), (c, dc, d, dd)), _, _ in self.items]

    def list_separations(self, item: LayoutItem, other: LayoutItem) -> list[SeparationConstraint] | None:
        """List alternative constraints that separate `item` and `other`, smallest deficit first.

        Return None if the items lie on one grid line and cannot overlap.
        """
        alternatives = []
        clearance = self.spacing.clearances[item.kind][other.kind]
        for axis in (0, 1):
            positions = self.axes[axis].positions
            for (_, _, low, end), (high, start, _, _) in (
                (item.spans[axis], other.spans[axis]),
                (other.spans[axis], item.spans[axis]),
            ):
                if low < high:
                    distance = end - start + clearance
                    alternatives.append(
                        SeparationConstraint(distance - positions[high] + positions[low], axis, low, high, distance)
                    )
                elif low == high and start - end > MIN_COLLINEAR_GAP:
                    return None
        return sorted(a for a in alternatives if a.deficit <= _TOLERANCE or not self.axes[a.axis].is_frozen)

    def add_constraint(self, constraint: SeparationConstraint) -> None:
        """Add `constraint`. A constraint on a tethered line applies to its base line, which keeps them adjacent."""
        _, index, low, high, distance = constraint
        axis = self.axes[index]
        axis.require_separation(low, high, distance)
        for line in (line for line in (low, high) if line in axis.tethers):
            base, slack = axis.tethers[line]
            if low < base < high:
                axis.require_separation(*((base, high) if line == low else (low, base)), distance - slack)

    def resolve_overlaps(self) -> None:
        """Add constraints until no items overlap. Apply forced constraints first, as they may resolve other pairs."""
        while overlaps := list(self._find_overlaps()):
            forced = [alternatives[0] for alternatives in overlaps if len(alternatives) == 1]
            for constraint in forced or [alternatives[0] for alternatives in overlaps]:
                self.add_constraint(constraint)

    def _find_overlaps(self) -> Iterator[list[SeparationConstraint]]:
        """Sweep from left to right, and yield the separating alternatives of each pair that is too close."""
        boxes = self.compute_boxes()
        active: list[int] = []
        for index in sorted(range(len(boxes)), key=boxes.__getitem__):
            left, top, _, bottom = boxes[index]
            left, top, bottom, item = (
                left - _MAX_CLEARANCE,
                top - _MAX_CLEARANCE,
                bottom + _MAX_CLEARANCE,
                self.items[index],
            )
            active = [other for other in active if boxes[other][2] > left]
            for other in active:
                if boxes[other][1] < bottom and boxes[other][3] > top:
                    if item.owner is not None and item.owner == self.items[other].owner:
                        continue
                    alternatives = self.list_separations(item, self.items[other])
                    if alternatives and alternatives[0].deficit > _TOLERANCE:
                        yield alternatives
            active.append(index)
