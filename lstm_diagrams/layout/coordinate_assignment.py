"""Assign coordinates to a routed placement, from the sizes of its nodes and labels."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.layout.compaction import (
    BORDER,
    LABEL,
    NODE,
    VALUE_LABEL,
    WIRE,
    Box,
    Compactor,
    LayoutItem,
    PreferredPosition,
    compute_bounding_box,
)
from lstm_diagrams.layout.diagonals import extend_diagonal
from lstm_diagrams.layout.grid import JOIN, UP, GridPlacement, GridVector, format_title_name
from lstm_diagrams.layout.label_placement import LabelCandidate, LabelPlacer, LabelRequest, Segment
from lstm_diagrams.layout.routing.edge_paths import EdgePath, split_edge_paths
from lstm_diagrams.layout.routing.grid_router import Routes
from lstm_diagrams.layout.spacing import DEFAULT_SPACING, Spacing

type Point = tuple[float, float]
_WIRE_HALF_WIDTH, _RIBBON_HALF_WIDTH = 0.05, 0.2  # in scene units
_SEGMENT_COST, _MAX_SEGMENT_COST = 0.2, 1.5  # a label's cost for each segment from its source, and the cap
_MAX_PITCH_RATIO = 1.35  # gaps within this factor of the smallest are equalised
_MAX_TAP_OFFSET = 0.88  # of a ring's radius: how far off centre a straight wire may leave it
_MAX_STRETCH = 1.3  # of a layout that is narrower than its page


class NodeBounds(NamedTuple):
    """A node's extent, relative to its position. Wires meet `core`; a layer's leaves at `exit_distance`."""

    core: Box = (0, 0, 0, 0)
    radius: float = 0.0
    exit_distance: float = 0.0
    extras: tuple[tuple[int, Box], ...] = ()  # additional boxes, each with its item kind
    ring_stop: tuple[Point, Box] | None = None  # on a ring, whose box is `core`: the node's offset and its own box

    def get_extent(self, direction: GridVector, is_leaving: bool) -> float:
        """Return the distance from the node's position to its edge in `direction`."""
        if is_leaving and self.exit_distance:
            return self.exit_distance
        left, top, right, bottom = self.core
        if direction[1]:
            return abs(bottom if direction[1] > 0 else top)
        return abs(right if direction[0] > 0 else left)


class PlacedWire(NamedTuple):
    path: EdgePath
    points: tuple[Point, ...]  # from the edge of its source to the edge of its target
    gaps: tuple[int, ...]  # the points at which it passes under another wire


class PlacedLabel(NamedTuple):
    """A positioned label. `anchor` is the nearest point of its wire, and `direction` points from there to it."""

    box: Box
    opposite: Box | None
    anchor: Point
    direction: GridVector
    box_index: int  # for a label at a node, the index of the chosen box


class Layout(NamedTuple):
    placement: GridPlacement
    bounds: Box
    body: Box
    points: Mapping[str, Point]
    wires: tuple[PlacedWire, ...]
    labels: Mapping[str, PlacedLabel]
    boxes: Mapping[str, tuple[Box, tuple[float, float]]]  # each collapsed node, and the top and bottom of its title
    routes: Routes
    row_positions: Mapping[float, float]  # the y of each grid row


class PinnedPositions(NamedTuple):
    """Positions from a layout file. Distances grow beyond these only where a constraint requires it."""

    points: Mapping[str, Point]
    body: Box


class _RingCorner(NamedTuple):
    """The end of a wire at a stop in a ring's corner. The wire runs along `axis` from `port` on."""

    centre: GridVector
    port: GridVector
    axis: int
    offset: Point  # of the stop from the centre


def _get_direction(a: GridVector, b: GridVector) -> GridVector:
    """Return the sign of `b` - `a` on each axis."""
    return (b[0] > a[0]) - (b[0] < a[0]), (b[1] > a[1]) - (b[1] < a[1])


class _CoordinateAssigner:
    """Adds items and constraints to a compactor, and reads the coordinates back after it is solved."""

    def __init__(
        self, placement: GridPlacement, routes: Routes, node_bounds: Mapping[str, NodeBounds], spacing: Spacing
    ) -> None:
        self.spacing = spacing
        self.placement, self.routes, self.node_bounds = placement, routes, node_bounds
        self.paths = split_edge_paths(
            routes, {p: c for box in placement.boxes.values() for p, c in box.port_consumers.items()}
        )
        points = [*routes.points.values(), routes.body[:2], routes.body[2:], *(p for r in self.paths for p in r.points)]
        for bounds, title_rows in routes.boxes.values():
            points += [bounds[:2], bounds[2:], *((bounds[0], row) for row in title_rows)]
        self.compactor = Compactor((point[0] for point in points), (point[1] for point in points), spacing)
        self.segments: list[Segment] = []
        self.ribbon_points = {
            point for path in self.paths if path.signal in placement.rules.matrix_signals for point in path.points
        }

    def add_body(self) -> None:
        """Add the body's border constraints. Widen a narrow cell, centring its single column or its spine."""
        items, (left, top, right, bottom) = self.compactor.items, self.routes.body
        x_axis = self.compactor.axes[0]
        x_axis.require_separation(left, right, self.spacing.min_body_width)
        columns = {self.routes.points[name][0] for name in self.node_bounds if name in self.routes.points}
        if self.placement.rules.centres_single_column and len(columns) == 1:
            x_axis.require_separation(left, min(columns), self.spacing.min_body_width / 2)
            x_axis.require_separation(min(columns), right, self.spacing.min_body_width / 2)
        for name, (column, _) in self.routes.points.items():
            grid_node = self.placement.nodes[name]
            if name == JOIN:
                x_axis.preferred_positions[column] = PreferredPosition(left, 0, left, 0, 0)
            elif (
                self.placement.rules.centres_vertical_terminals
                and (grid_node.kind, grid_node.facing) == ("end", UP)
                and left < column < right
            ):
                x_axis.require_separation(column, right, self.spacing.min_body_width / 2)
        items += [LayoutItem(((left, 0, right, 0), (side, 0, side, 0)), BORDER, BORDER) for side in (top, bottom)]
        items += [LayoutItem(((side, 0, side, 0), (top, 0, bottom, 0)), BORDER, BORDER) for side in (left, right)]

    def add_nodes(self) -> None:
        """Add the bounds of each node, and keep terminals outside the body."""
        body = self.routes.body
        for name, other in self.placement.rules.attached_nodes.items():
            for axis, line, base in zip(
                self.compactor.axes, self.routes.points[name], self.routes.points[other], strict=True
            ):
                if line != base:
                    axis.preferred_positions[line] = PreferredPosition(base, 0, base, 0, 0)
        for name, point in self.routes.points.items():
            if (bounds_of_node := self.node_bounds.get(name)) and not self.placement.has_node(name, "on ring"):
                for kind, box in ((NODE, bounds_of_node.core), *bounds_of_node.extras):
                    spans = (point[0], box[0], point[0], box[2]), (point[1], box[1], point[1], box[3])
                    self.compactor.items.append(LayoutItem(spans, kind, name))
            if self.placement.has_node(name, "end"):
                for index, axis in enumerate(self.compactor.axes):
                    if point[index] < body[index]:
                        axis.require_separation(point[index], body[index], self.spacing.terminal_margin)
                    elif point[index] > body[index + 2]:
                        axis.require_separation(body[index + 2], point[index], self.spacing.terminal_margin)

    def add_lanes(self) -> None:
        """Keep the nodes that are not on a memory's rail out of its tinted lane."""
        axis, margin = self.compactor.axes[1], self.spacing.lane_margin
        for rail_row in {self.routes.points[name][1] for name in self.placement.rules.lane_nodes if margin}:
            for name, (_, row) in self.routes.points.items():
                if row != rail_row and name in self.node_bounds:
                    extent = self.node_bounds[name].get_extent((0, -1 if row > rail_row else 1), False)
                    axis.require_separation(min(row, rail_row), max(row, rail_row), margin + extent)

    def separate_titles(self) -> None:
        """Constrain each node label to be closer to its own node than to adjacent nodes and titles."""
        items = zip(self.compactor.items, self.compactor.compute_boxes(), strict=True)
        owned = [(item, box) for item, box in items if item.kind in (NODE, LABEL) and item.owner in self.node_bounds]
        for (first, first_box), (second, second_box) in permutations(owned, 2):
            (_, _, low, end), (high, start, _, _) = first.spans[0], second.spans[0]
            is_beside = (
                max(first_box[1], second_box[1]) < min(first_box[3], second_box[3]) and first_box[2] <= second_box[0]
            )
            if is_beside and low < high and LABEL in (first.kind, second.kind):
                self.compactor.axes[0].require_separation(low, high, end + self.spacing.title_margin - start)
        self.compactor.resolve_overlaps()

    def add_boxes(self) -> None:
        """Add each collapsed node at the minimum size that fits its title and ports."""
        for name, (bounds, title_rows) in self.routes.boxes.items():
            left, top, right, bottom = bounds
            self.compactor.items.append(LayoutItem(((left, 0, right, 0), (top, 0, bottom, 0)), NODE, name))
            _, _, title_width, title_height = self.node_bounds[format_title_name(name)].core
            self.compactor.axes[0].require_separation(left, right, title_width)
            self.compactor.axes[1].require_separation(*title_rows, title_height)
            for index, axis in enumerate(self.compactor.axes):
                low, high = bounds[index], bounds[index + 2]
                ports = [
                    (self.routes.points[port][index], self.node_bounds[port].core)
                    for port in self.placement.boxes[name].ports
                ]
                margins = sorted((line, core[index + 2]) for line, core in ports if low < line < high)
                for line, margin in margins:
                    axis.require_separation(low, line, margin)
                    axis.require_separation(line, high, margin)
                if margins:
                    (first, first_margin), (last, last_margin) = margins[0], margins[-1]
                    axis.preferred_positions[low] = PreferredPosition(first, -first_margin, first, 0, 0)
                    axis.preferred_positions[high] = PreferredPosition(last, last_margin, last, 0, 0)

    def get_box_geometry(self, name: str) -> tuple[Box, tuple[float, float]]:
        """Return the bounds of a collapsed node, and the top and bottom of its title area."""
        bounds, (title_top, title_bottom) = self.routes.boxes[name]
        y = self.compactor.axes[1].positions
        return (*self.get_position(bounds[:2]), *self.get_position(bounds[2:])), (y[title_top], y[title_bottom])

    def add_path(self, path: EdgePath, distance_cost: float) -> float:
        """Add the segments of `path`, and return the distance cost accumulated at its end."""
        last = len(path.points) - 2
        half_width = _RIBBON_HALF_WIDTH if path.signal in self.placement.rules.matrix_signals else _WIRE_HALF_WIDTH
        for index, (a, b) in enumerate(pairwise(path.points)):
            source = path.source if index == 0 else ""
            target = path.target if index == last else ""
            if corner := self.find_ring_corner(source, path.points) or self.find_ring_corner(target, path.points[::-1]):
                self.add_ring_corner(source if corner.centre == a else target, corner)
            elif all(_get_direction(a, b)):
                self.add_diagonal(a, b, source, target)
            else:
                ends_in_diagonal = index == last - 1 and all(_get_direction(b, path.points[-1]))
                self.add_straight(
                    path, a, b, source, target, path.target if ends_in_diagonal else target, distance_cost
                )
            (left, right), (top, bottom) = sorted((a[0], b[0])), sorted((a[1], b[1]))
            spans = (
                (left, -half_width, right, half_width),
                (top, -half_width, bottom, half_width),
            )
            self.compactor.items.append(LayoutItem(spans, WIRE, path))
            distance_cost += _SEGMENT_COST
        return distance_cost

    def get_covered_lengths(self, source: str, target: str, direction: GridVector) -> tuple[float, float]:
        """Return the lengths of a segment that lie inside its `source` and `target` nodes."""
        start = self.node_bounds[source].get_extent(direction, True) if source in self.node_bounds else 0.0
        end = (
            self.node_bounds[target].get_extent((-direction[0], -direction[1]), False)
            if target in self.node_bounds
            else 0.0
        )
        return start, end

    def find_ring_corner(self, name: str, points: Sequence[GridVector]) -> _RingCorner | None:
        """Return the ring corner at which the path `points` starts, or None unless `name` is a corner ring stop."""
        ring_stop = self.node_bounds[name].ring_stop if name in self.node_bounds else None
        if not ring_stop or len(points) < 3 or not all(direction := _get_direction(points[0], points[1])):
            return None
        if direction != self.placement.nodes[name].facing or all(_get_direction(points[1], points[2])):
            return None
        return _RingCorner(points[0], points[1], int(points[1][0] == points[2][0]), ring_stop[0])

    def add_ring_corner(self, name: str, corner: _RingCorner) -> None:
        """Align the wire at `corner` with the ring stop `name`, so that it needs no diagonal segment."""
        centre, port, along, offset = corner
        for index, axis in enumerate(self.compactor.axes):
            extent = abs(self.node_bounds[name].core[index + (2 if port[index] > centre[index] else 0)])
            low, high = sorted((centre[index], port[index]))
            axis.require_separation(low, high, extent + 0.9 if index == along else abs(offset[index]))
            if index != along:
                base = centre[index]
                axis.preferred_positions[port[index]] = PreferredPosition(base, offset[index], base, 0, 0)

    def trace_ring_corner(self, name: str, points: Sequence[GridVector]) -> list[Point]:
        """Return the point at which the path `points` meets the ring stop `name`, or [] if it needs a diagonal."""
        corner = self.find_ring_corner(name, points)
        if not corner or not (ring_stop := self.node_bounds[name].ring_stop):
            return []
        along, across = corner.axis, 1 - corner.axis
        centre, position = self.get_position(corner.centre), list(self.get_position(corner.port))
        radius, distance = math.hypot(*corner.offset), abs(position[across] - centre[across])
        node_extent = ring_stop[1][2 + along]  # 0 for a tap, which can slide along the ring
        if distance > (abs(corner.offset[across]) + 0.01 if node_extent else _MAX_TAP_OFFSET * radius):
            return []
        length = math.sqrt(radius**2 - distance**2) + node_extent
        position[along] = centre[along] + math.copysign(length, corner.offset[along])
        return [(position[0], position[1])]

    def add_diagonal(self, a: GridVector, b: GridVector, source: str, target: str) -> None:
        """Constrain the diagonal segment between a node and a corner port."""
        (x_axis, y_axis), (dx, dy) = self.compactor.axes, _get_direction(a, b)
        (left, right), (top, bottom) = sorted((a[0], b[0])), sorted((a[1], b[1]))
        if self.is_off_centre_entry(target, a, b):
            x_axis.require_separation(left, right, self.spacing.port_pitch)
            y_axis.require_separation(top, bottom, self.get_covered_lengths(source, target, (0, dy))[1] + 1.0)
            x_axis.preferred_positions[a[0]] = PreferredPosition(b[0], -dx * self.spacing.port_pitch, b[0], 0, 0)
            x_axis.tethers[a[0]] = (b[0], self.spacing.port_pitch)
            return
        for axis, low, high, direction in ((x_axis, left, right, (dx, 0)), (y_axis, top, bottom, (0, dy))):
            start, end = self.get_covered_lengths(source, target, direction)
            axis.require_separation(low, high, start + 0.6 + end)

    def add_straight(
        self,
        path: EdgePath,
        a: GridVector,
        b: GridVector,
        source: str,
        target: str,
        downstream_node: str,
        distance_cost: float,
    ) -> None:
        """Constrain a straight segment to its minimum length, and record it for label placement."""
        direction = _get_direction(a, b)
        axis = 0 if direction[0] else 1
        low, high = sorted((a[axis], b[axis]))
        start, end = self.get_covered_lengths(source, target, direction)
        length = self.get_min_length(source, target)
        if target in self.node_bounds and (
            path.signal in self.placement.rules.matrix_signals or a in self.ribbon_points
        ):
            length = max(length, self.spacing.ribbon_length)  # a wide arrowhead, or a wide gap ahead of one
        self.compactor.axes[axis].require_separation(low, high, start + length + end)

        after_fork = (
            2.6 if path.is_delayed and not distance_cost else 0.8
        )  # keeps a previous state's label clear of the new one's wire
        margins = (
            start + (0.55 if source in self.node_bounds else after_fork),
            end + (0.95 if target in self.node_bounds else 0.8),
        )
        end_nodes, open_ends = (
            (source, downstream_node),
            (self.placement.has_node(source, "end"), self.placement.has_node(target, "end")),
        )
        if direction[axis] < 0:  # a segment runs from its low line to its high line
            margins, end_nodes, open_ends = margins[::-1], end_nodes[::-1], open_ends[::-1]
        cost = min(distance_cost, _MAX_SEGMENT_COST)
        self.segments.append(
            Segment(path.signal, axis, a[1 - axis], low, high, margins, end_nodes, open_ends, cost, path.target)
        )

    def get_min_length(self, source: str, target: str) -> float:
        """Return the minimum visible length of a straight segment from `source` to `target`."""
        if self.placement.has_node(target, "end") and source not in self.node_bounds:
            return self.spacing.exit_length
        if source == JOIN:
            return self.spacing.bus_length
        return self.spacing.entry_length if target in self.node_bounds else self.spacing.segment_length

    def is_off_centre_entry(self, target: str, port: GridVector, centre: GridVector) -> bool:
        """Return whether `port` enters the wide layer `target` from below, off centre."""
        return self.placement.is_wide_layer(target) and port[1] == centre[1] + 1

    def equalise_layer_pitch(self) -> None:
        """Equalise the gaps between the layers of row 0 where those gaps are already similar."""
        axis = self.compactor.axes[0]
        layers = (
            name for name, grid_node in self.placement.nodes.items() if grid_node.row == 0 and grid_node.kind == "layer"
        )
        row = sorted(self.routes.points[name] for name in layers)
        gaps = {(a[0], b[0]): axis.positions[b[0]] - axis.positions[a[0]] for a, b in pairwise(row)}
        similar_gaps = {pair: gap for pair, gap in gaps.items() if gap < _MAX_PITCH_RATIO * min(gaps.values())}
        for pair in similar_gaps:
            axis.require_separation(*pair, max(similar_gaps.values()))

    def stretch_columns(self, width: float) -> None:
        """Widen the gaps between columns in proportion, until the layout has `width` or reaches _MAX_STRETCH."""
        axis = self.compactor.axes[0]
        left, _, right, _ = compute_bounding_box(self.compactor.compute_boxes())
        gaps = {(low, high): axis.positions[high] - axis.positions[low] for low, high in pairwise(axis.lines)}
        tethers = [sorted((line, base)) for line, (base, _) in axis.tethers.items()]
        fixed = {pair for pair in gaps if any(low <= pair[0] and pair[1] <= high for low, high in tethers)}
        flexible_width = sum(gap for pair, gap in gaps.items() if pair not in fixed)
        factor = min(_MAX_STRETCH, 1 + (width - (right - left)) / flexible_width)
        for pair, gap in gaps.items() if factor > 1 else ():
            axis.require_separation(*pair, gap if pair in fixed else factor * gap)

    def pin_positions(self, pinned: PinnedPositions) -> None:
        """Keep adjacent grid lines at least as far apart as they are in `pinned`."""
        for index, axis in enumerate(self.compactor.axes):
            requested = {point[index]: pinned.points[name][index] for name, point in self.routes.points.items()}
            requested |= {self.routes.body[side]: pinned.body[side] for side in (index, index + 2)}
            for low, high in pairwise(sorted(requested)):
                axis.require_separation(low, high, requested[high] - requested[low])

    def get_position(self, grid: Sequence[float]) -> Point:
        return self.compactor.axes[0].positions[grid[0]], self.compactor.axes[1].positions[grid[1]]

    def trace_approach(self, name: str, grid: GridVector, port: GridVector, is_leaving: bool) -> list[Point]:
        """Trace a wire from the edge of node `name` towards `port`, at 45° if that is a corner port."""
        (x, y), direction, bounds_of_node, port_position = (
            self.get_position(grid),
            _get_direction(grid, port),
            self.node_bounds.get(name),
            self.get_position(port),
        )
        if bounds_of_node is None:
            return [(x, y)]
        if bounds_of_node.ring_stop and not (is_leaving and bounds_of_node.exit_distance):
            (dx, dy), core = bounds_of_node.ring_stop
            x, y, bounds_of_node = x + dx, y + dy, NodeBounds(core, min(core[2:]))
        if not (direction[0] and direction[1]):
            return [
                (
                    x + direction[0] * bounds_of_node.get_extent(direction, is_leaving),
                    y + direction[1] * bounds_of_node.get_extent(direction, is_leaving),
                )
            ]
        if (
            not is_leaving
            and self.is_off_centre_entry(name, port, grid)
            and abs(port_position[0] - x) < bounds_of_node.core[2] - min(0.25, bounds_of_node.core[2] / 5)
        ):
            return [(port_position[0], y + bounds_of_node.core[3])]
        if not is_leaving and port[1] == grid[1] + 2:
            return [
                (x + direction[0] * self.spacing.port_pitch / 2, y + bounds_of_node.core[3] + drop) for drop in (0, 0.7)
            ]
        x += direction[0] * (bounds_of_node.get_extent((direction[0], 0), False) - bounds_of_node.radius)
        y += direction[1] * (bounds_of_node.get_extent((0, direction[1]), False) - bounds_of_node.radius)
        shorter, longer = sorted((abs(port_position[0] - x), abs(port_position[1] - y)))
        distances = [
            bounds_of_node.radius / math.sqrt(2),
            *([shorter] if longer - shorter > 0.05 and shorter > 0.6 else ()),
        ]
        return [(x + direction[0] * distance, y + direction[1] * distance) for distance in distances]

    def trace_wire(self, path: EdgePath) -> PlacedWire:
        """Convert `path` to coordinates, and find the points at which it passes under another wire."""
        grid, crossings = path.points, self.routes.crossings
        start = self.trace_ring_corner(path.source, grid) or self.trace_approach(path.source, grid[0], grid[1], True)
        end = (
            self.trace_ring_corner(path.target, grid[::-1])
            or self.trace_approach(path.target, grid[-1], grid[-2], False)[::-1]
        )
        axis = self.placement.rules.unbroken_axis
        gap_indices = (
            p for p in range(1, len(grid) - 1) if grid[p] in crossings and grid[p - 1][axis] == grid[p][axis]
        )
        points = [*start, *map(self.get_position, grid[1:-1])]
        is_round = path.target and self.placement.nodes[path.target].kind in ("round", "ring")
        is_diagonal = (
            len(grid) > 2
            and all(_get_direction(*grid[-2:]))
            and not any(all(_get_direction(*s)) for s in pairwise(grid[-4:-1]))
        )
        if (
            is_round
            and is_diagonal
            and not self.placement.is_rule_based
            and not self.find_ring_corner(path.target, grid[::-1])
        ):
            points = extend_diagonal(points, end)
        else:
            points += end
        gaps = tuple(index + len(start) - 1 for index in gap_indices)
        is_radial = self.find_ring_corner(path.source, grid) and not self.trace_ring_corner(path.source, grid)
        if is_radial and not gaps and not is_diagonal:
            points = extend_diagonal(points[: len(start) - 1 : -1], start[::-1])[::-1]
        return PlacedWire(path, tuple(points), gaps)

    def get_item_box(self, item: LayoutItem) -> Box:
        (a, da, b, db), (c, dc, d, dd) = item.spans
        (left, top), (right, bottom) = self.get_position((a, c)), self.get_position((b, d))
        return left + da, top + dc, right + db, bottom + dd

    def build_placed_label(self, candidate: LabelCandidate) -> PlacedLabel:
        item, segment = candidate.items[0], candidate.segment
        direction = (0, 0)
        if segment:
            direction = (candidate.side, 0) if segment.axis else (0, candidate.side)
        opposite = self.get_item_box(candidate.items[1]) if candidate.items[1:] else None
        return PlacedLabel(
            self.get_item_box(item),
            opposite,
            self.get_position([span[0] for span in item.spans]),
            direction,
            candidate.side,
        )


def assign_coordinates(
    placement: GridPlacement,
    routes: Routes,
    node_bounds: Mapping[str, NodeBounds],
    requests: Sequence[LabelRequest],
    pinned: PinnedPositions | None = None,
    spacing: Spacing = DEFAULT_SPACING,
    fill_width: float = 0.0,
    row_positions: Mapping[float, float] | None = None,
) -> Layout:
    """Compute the most compact layout that meets all clearances. Earlier `requests` have priority.

    A narrower layout is stretched towards `fill_width`. With `row_positions`, only the columns are computed.
    """
    assigner = _CoordinateAssigner(placement, routes, node_bounds, spacing)
    compactor = assigner.compactor
    if row_positions:
        compactor.axes[1].freeze_positions(row_positions)
    assigner.add_body()
    assigner.add_nodes()
    assigner.add_lanes()
    assigner.add_boxes()
    distance_costs: dict[GridVector, float] = {}
    for path in assigner.paths:
        distance_costs[path.points[-1]] = assigner.add_path(
            path, 0.0 if path.source else distance_costs.get(path.points[0], 0.0)
        )
    if pinned:
        assigner.pin_positions(pinned)
    compactor.resolve_overlaps()

    label_placer = LabelPlacer(
        compactor, assigner.segments, dict(routes.points), default_side=placement.rules.label_side
    )
    candidates = {}
    for index, request in enumerate(requests):
        if index and requests[index - 1].boxes and not request.boxes:
            compactor.resolve_overlaps()  # labels at nodes add no constraints when they are placed
        if candidate := label_placer.place_label(request):
            candidates[request.name] = candidate
        elif request.kind == VALUE_LABEL:
            raise Error(
                f"Cannot place the value label of {request.signal}. "
                f"Draw this cell with {format_option('style', 'graph')}."
            )
    compactor.resolve_overlaps()
    if not placement.is_rule_based:
        assigner.separate_titles()
    if placement.rules.equalises_layer_pitch and spacing.equalises_gaps and not pinned:
        assigner.equalise_layer_pitch()
        compactor.resolve_overlaps()
    if fill_width:
        assigner.stretch_columns(fill_width)
        compactor.resolve_overlaps()
    return Layout(
        placement,
        compute_bounding_box(compactor.compute_boxes()),
        (*assigner.get_position(routes.body[:2]), *assigner.get_position(routes.body[2:])),
        {name: assigner.get_position(point) for name, point in routes.points.items()},
        tuple(map(assigner.trace_wire, assigner.paths)),
        {name: assigner.build_placed_label(candidate) for name, candidate in candidates.items()},
        {name: assigner.get_box_geometry(name) for name in placement.boxes},
        routes,
        compactor.axes[1].positions,
    )
