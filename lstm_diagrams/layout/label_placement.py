"""Place each label where it is unambiguously next to its wire and enlarges the figure least."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.compaction import (
    LABEL,
    MIN_COLLINEAR_GAP,
    VALUE_LABEL,
    Box,
    Compactor,
    GridInterval,
    LayoutItem,
    PreferredPosition,
    SeparationConstraint,
    compute_bounding_box,
)
from lstm_diagrams.layout.grid import GridVector

_MAX_INNER_SLOTS = 6  # tried on a long segment, besides the two end slots
_ARROWHEAD_OVERLAP = 0.5  # how much nearer to its node a sign is than any other label

# Costs of a position, in the equivalent growth of the figure.
_MAX_OPTIONAL_COST = 2.5  # an optional label that costs more is omitted
_DISTANT_COST = 6.0  # not adjacent to the requested node
_DISTANT_SIGN_COST = 50.0  # the same for a minus sign, which is ambiguous away from its arrowhead
_OTHER_SLOT_COST = 0.15
_OTHER_SIDE_COST, _OTHER_FIXED_SIDE_COST = 0.35, 5
_OVERLAP_COST = 100  # overlapping an item that cannot move


class LabelRequest(NamedTuple):
    """A request for label space beside the wire of `signal`, or in one of `boxes`, relative to its node."""

    name: str
    signal: str
    kind: int
    size: tuple[float, float]
    near_node: str = ""  # the node that it should be adjacent to
    opposite: tuple[float, float] | None = None  # the size of a label across the wire from it
    boxes: tuple[Box, ...] = ()
    is_optional: bool = False  # omitted if it would enlarge the figure much
    has_fixed_side: bool = False  # stays above or right of its wire, like its neighbours
    preferred_side: int = 0  # -1 above or left, 1 below or right, 0 for the default
    is_target_specific: bool = False  # valid only on the wire into `near_node`
    extra_gap: float = 0.0  # from its wire, if that is wide
    is_at_arrowhead: bool = False  # beside the arrowhead at `near_node`, not before it
    max_cost: float = _MAX_OPTIONAL_COST  # above which an optional label is omitted


class Segment(NamedTuple):
    """A straight wire segment on grid line `line`, from `low` to `high` along `axis`."""

    signal: str
    axis: int
    line: int
    low: int
    high: int
    margins: tuple[float, float]  # the length reserved at each end
    end_nodes: tuple[str, str]  # at each end, if any
    open_ends: tuple[bool, bool]  # the ends at a terminal, which no label may overhang
    distance_cost: float  # grows with the distance from the signal's source
    target: str  # of its edge path


class LabelCandidate(NamedTuple):
    cost: float
    items: tuple[LayoutItem, ...]  # the label, and the one opposite it
    constraints: tuple[SeparationConstraint, ...] = ()
    segment: Segment | None = None
    side: int = 0  # -1 above or left, 1 below or right; at a node, the index of the box
    preference: PreferredPosition | None = None


class LabelPlacer:
    """Adds labels to a compactor, greedily in request order."""

    def __init__(
        self, compactor: Compactor, segments: Sequence[Segment], points: dict[str, GridVector], default_side: int
    ) -> None:
        self.compactor, self.segments, self.points = compactor, segments, points
        self.default_side = default_side  # of a vertical wire, for labels without a fixed side

    def place_label(self, request: LabelRequest) -> LabelCandidate | None:
        """Add the cheapest candidate for `request` to the compactor, and return it; None if there is none."""
        compactor = self.compactor
        self.boxes = compactor.compute_boxes()
        self.bounds = compute_bounding_box(self.boxes)
        best = self._select_node_candidate(request) if request.boxes else self._select_wire_candidate(request)
        if best is None or (request.is_optional and best.cost > request.max_cost):
            return None
        for constraint in best.constraints:
            compactor.add_constraint(constraint)
        if best.segment and best.preference:
            compactor.axes[best.segment.axis].preferred_positions[best.items[0].spans[best.segment.axis][0]] = (
                best.preference
            )
        compactor.items += best.items
        return best

    def _select_node_candidate(self, request: LabelRequest) -> LabelCandidate | None:
        """Return the candidate for the first box of `request`, unless another box enlarges the figure much less."""
        column, row = self.points[request.signal]
        candidates = []
        for index, (left, top, right, bottom) in enumerate(request.boxes):
            item = LayoutItem(((column, left, column, right), (row, top, row, bottom)), request.kind, request.signal)
            others = (other for other in self.compactor.items if other.owner != request.signal)
            alternatives = [
                options for other in others if (options := self.compactor.list_separations(item, other)) is not None
            ]
            constraints = tuple(options[0] for options in alternatives if options and options[0].deficit > 0)
            max_deficit = max((constraint.deficit for constraint in constraints), default=0.0)
            candidates.append(
                LabelCandidate(index + max_deficit / 4 + _OVERLAP_COST * alternatives.count([]), (item,), side=index)
            )
        return min(candidates, key=lambda candidate: candidate.cost)

    def _select_wire_candidate(self, request: LabelRequest) -> LabelCandidate | None:
        """Return the lowest-cost wire candidate for `request`. Stop once the penalty alone reaches the best cost."""
        best = None
        for penalty, segment, side, line, preference in sorted(self._generate_positions(request)):
            if best and best.cost <= penalty:
                break
            candidate = self._evaluate_position(request, segment, side, line, preference)
            if candidate and (best is None or candidate.cost + penalty < best.cost):
                best = candidate._replace(cost=candidate.cost + penalty)
        return best

    def _generate_positions(
        self, request: LabelRequest
    ) -> Iterator[tuple[float, Segment, int, float, PreferredPosition]]:
        """Yield (penalty, segment, side, grid line, preferred position) for each candidate of `request`."""
        distant_cost = _DISTANT_SIGN_COST if request.is_at_arrowhead else _DISTANT_COST
        for segment in self.segments:
            if segment.signal != request.signal or (request.is_target_specific and segment.target != request.near_node):
                continue
            axis, is_near = (
                self.compactor.axes[segment.axis],
                bool(request.near_node) and request.near_node in segment.end_nodes,
            )
            fraction = float(segment.end_nodes.index(request.near_node)) if is_near else 0.5
            distance_cost, is_at_end = segment.distance_cost, is_near
            if request.is_target_specific and not is_near and (point := self.points.get(request.near_node)):
                # A wire that enters diagonally has no segment at its target, so the nearest end stands in.
                low, high = (abs(end - point[segment.axis]) for end in (segment.low, segment.high))
                distance_cost = min(low, high) + abs(segment.line - point[1 - segment.axis])
                fraction, is_at_end = float(high < low), True
            low_margin, high_margin = segment.margins
            if request.is_at_arrowhead:
                low_margin -= (1 - fraction) * _ARROWHEAD_OVERLAP
                high_margin -= fraction * _ARROWHEAD_OVERLAP
            preference = PreferredPosition(segment.low, low_margin, segment.high, -high_margin, fraction)
            slots = list(pairwise(line for line in axis.lines if segment.low <= line <= segment.high))
            if is_at_end:
                preferred_slot = slots[-1] if fraction else slots[0]
            else:
                preferred_position = preference.compute_position(axis.positions)
                preferred_slot = min(
                    slots,
                    key=lambda slot: max(
                        axis.positions[slot[0]] - preferred_position, preferred_position - axis.positions[slot[1]]
                    ),
                )
            preferred_side = self._get_preferred_side(request, segment)
            for slot in dict.fromkeys((preferred_slot, slots[0], slots[-1], *slots[1:-1][:_MAX_INNER_SLOTS])):
                penalty = distant_cost if request.near_node and not (is_near and slot == preferred_slot) else 0.0
                if slot != preferred_slot:
                    penalty += _OTHER_SLOT_COST
                penalty += distance_cost
                line = slot[0] + 0.25 + len(self.compactor.items) / 1e5  # a new line, after earlier labels'
                yield penalty, segment, preferred_side, line, preference
                yield (
                    penalty + (_OTHER_FIXED_SIDE_COST if request.has_fixed_side else _OTHER_SIDE_COST),
                    segment,
                    -preferred_side,
                    line,
                    preference,
                )

    def _get_preferred_side(self, request: LabelRequest, segment: Segment) -> int:
        if request.preferred_side:
            return request.preferred_side
        if segment.axis == 0:
            return -1
        return 1 if request.has_fixed_side else self.default_side

    def _evaluate_position(
        self, request: LabelRequest, segment: Segment, side: int, line: float, preference: PreferredPosition
    ) -> LabelCandidate | None:
        """Estimate how much the figure must grow for the label at one position.

        Its centre may lie from `min_centre` to `max_centre` along the segment. Each obstructing item either narrows
        that range or is pushed sideways, whichever costs less. If the range is empty, the segment must grow.
        """
        main_axis, cross_axis = segment.axis, 1 - segment.axis
        positions, cross_positions = self.compactor.axes[main_axis].positions, self.compactor.axes[cross_axis].positions
        parts = [(request.kind, request.size, side), *([(LABEL, request.opposite, -side)] if request.opposite else ())]
        longest = max(size[main_axis] for _, size, _ in parts) / 2
        before, after = (longest if segment.open_ends[end] else segment.margins[end] for end in (0, 1))
        if request.is_at_arrowhead:  # the segment keeps its minimum length
            shift = (2 * preference.fraction - 1) * _ARROWHEAD_OVERLAP
            before, after = before + shift, after - shift
        constraints = [
            SeparationConstraint(0, main_axis, segment.low, line, before),
            SeparationConstraint(0, main_axis, line, segment.high, after),
        ]
        min_centre, max_centre = positions[segment.low] + before, positions[segment.high] - after
        items, total_growth, spacing = [], 0.0, self.compactor.spacing
        for kind, size, part_side in parts:
            gap = (spacing.value_label_gap if kind == VALUE_LABEL else spacing.label_gap) + request.extra_gap
            if request.is_at_arrowhead and request.near_node in segment.end_nodes:
                gap += request.extra_gap  # a ribbon's arrowhead is wider than the ribbon
            near, far = sorted((part_side * gap, part_side * (gap + size[cross_axis])))
            half, middle = size[main_axis] / 2, cross_positions[segment.line]
            spans: list[GridInterval] = [(line, -half, line, half), (segment.line, near, segment.line, far)]
            items.append(LayoutItem((spans[main_axis], spans[cross_axis]), kind))
            growth = max(0.0, self.bounds[cross_axis] - middle - near, middle + far - self.bounds[cross_axis + 2]) / 3
            for other, box in zip(self.compactor.items, self.boxes, strict=True):
                clearance = spacing.clearances[kind][other.kind]
                if box[cross_axis] - clearance >= middle + far or box[cross_axis + 2] + clearance <= middle + near:
                    continue
                low, start, high, end = other.spans[cross_axis]
                if (low == segment.line and start - far > MIN_COLLINEAR_GAP) or (
                    high == segment.line and near - end > MIN_COLLINEAR_GAP
                ):
                    continue
                lateral_constraint = None  # possible only for an item that is wholly on one side of the wire
                if low > segment.line:
                    lateral_constraint = SeparationConstraint(
                        middle + far + clearance - box[cross_axis],
                        cross_axis,
                        segment.line,
                        low,
                        far - start + clearance,
                    )
                elif high < segment.line:
                    lateral_constraint = SeparationConstraint(
                        box[cross_axis + 2] + clearance - middle - near,
                        cross_axis,
                        high,
                        segment.line,
                        end - near + clearance,
                    )
                low, start, high, end = other.spans[main_axis]
                if high < line:
                    bounds = max(min_centre, box[main_axis + 2] + clearance + half), max_centre
                    constraint = SeparationConstraint(0, main_axis, high, line, end + clearance + half)
                elif low > line:
                    bounds = min_centre, min(max_centre, box[main_axis] - clearance - half)
                    constraint = SeparationConstraint(0, main_axis, line, low, half + clearance - start)
                elif lateral_constraint is None:
                    return None
                else:
                    bounds, constraint = (1e9, 0), lateral_constraint  # no position along the segment avoids it
                if lateral_constraint and lateral_constraint.deficit - growth < max(0.0, bounds[0] - bounds[1]) - max(
                    0.0, min_centre - max_centre
                ):
                    constraints.append(lateral_constraint)
                    growth = max(growth, lateral_constraint.deficit)
                elif bounds != (min_centre, max_centre):
                    constraints.append(constraint)
                    min_centre, max_centre = bounds
            total_growth += growth
        return LabelCandidate(
            total_growth + max(0.0, min_centre - max_centre),
            tuple(items),
            tuple(constraints),
            segment,
            side,
            preference,
        )
