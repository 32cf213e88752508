"""Position a network's nodes, wires and labels: time runs across, depth upward. The input's top is at y = 0."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.placement.network_elements import (
    MeasureFunction,
    NetworkBoundary,
    NetworkLabel,
    NetworkLayout,
    NetworkNode,
    NetworkView,
    NetworkWire,
    Point,
    RowStructure,
    SignalReference,
)

FEEDBACK_LEAD = 0.7  # from a cell to the wire that descends beside it
_MIN_WIRE_LENGTH = 1.35  # the shortest wire between two boxes
_CLEARANCE = 0.35  # between neighbours
_ROW_GAP = 0.6  # between the labels of two rows
_WIRE_CLEARANCE = 0.95  # from a box to a wire that passes it
_LOOP_PITCH = 0.5  # between two loops
_MIDDLE_RAIL_GAP = 1.1  # between the two middle rails
_MIN_STEP_GAP = 2.3  # between two steps' boxes
_ELLIPSIS_WIDTH, _STUB_LENGTH = 1.7, 0.9  # the gap in a rail at omitted steps, and the wire after it
_INPUT = SignalReference(0, "x", None)


def _count_upper_rails(row: RowStructure) -> int:
    """Count the rails of `row` with labels and loops above them: 1 if its output layer is fed back."""
    return 1 if row.head in row.rails else (len(row.rails) + 1) // 2


def _is_adjacent(step: int | None, other_step: int | None) -> bool:
    return step is None or other_step is None or abs(step - other_step) == 1


def _get_bottom(node: NetworkNode) -> Point:
    return node.x, node.y + node.height / 2


class NetworkPlacer:
    """Computes the y coordinates that all views share, and then places each view."""

    def __init__(
        self,
        layers: Sequence[Sequence[RowStructure]],
        views: Sequence[NetworkView],
        measure: MeasureFunction,
        boundary: NetworkBoundary,
        crossing_gap: float,
    ) -> None:
        self._layers, self._boundary, self._crossing_gap = layers, boundary, crossing_gap
        self._direction_rows, self._measure = [row for layer in layers for row in layer], measure
        self._views, self._steps = views, [step for view in views for step in view.steps]
        self._rails: list[dict[str, float]] = []  # each rail's offset from the middle of its box
        self._label_levels: dict[SignalReference, float] = {}
        self._forks: dict[int, float] = {}
        self.rows: dict[tuple[str, int], tuple[float, float]] = {}  # the middle and height of each kind on each track
        self._top = self._occupied_top = 0.0  # of the last node row, and of all content so far
        named = [
            (kind, SignalReference(n, t.result, None))
            for n, t in enumerate(self._direction_rows)
            for kind in ("cell", "head")
        ]
        self.cell_width = max(
            measure(kind, m)[0] for kind, m in named if kind == "cell" or self._direction_rows[m.row_index].head
        )
        last = layers[-1]
        self._output = SignalReference(
            len(self._direction_rows) - len(last), last[0].result, None, is_merged=len(last) > 1
        )
        self._assign_row_heights()

    def _measure_maximum(
        self, kind: str, reference: SignalReference, steps: Sequence[int | None]
    ) -> tuple[float, float]:
        sizes = [self._measure(kind, reference._replace(step=step)) for step in steps]
        return max(width for width, _ in sizes), max(height for _, height in sizes)

    def _measure_rail_label(
        self, index: int, state: str, steps: Sequence[int | None], includes_previous: bool = True
    ) -> tuple[float, float]:
        sizes = [
            self._measure_maximum("over", SignalReference(index, s, None), steps)
            for s in (state, get_delayed_name(state))[: 2 if includes_previous else 1]
        ]
        return max(width for width, _ in sizes), max(height for _, height in sizes)

    def _assign_row_heights(self) -> None:
        below: SignalReference | None = None
        index = 0
        for layer in self._layers:
            self._reserve_label_space(below)
            if len(layer) > 1:
                self._forks[index] = self._top = self._occupied_top = min(
                    self._top - 0.75, self._occupied_top - _CLEARANCE
                )
            for row in layer:
                self._add_direction_row(index, row)
                is_on_rail = row.result in row.rails and (
                    self._boundary.has_final_states or layer is not self._layers[-1]
                )
                below = None if is_on_rail else SignalReference(index, row.result, None)
                if len(layer) > 1:
                    self._reserve_label_space(below)
                index += 1
            if len(layer) > 1:
                below = SignalReference(index - 2, layer[0].result, None, is_merged=True)
                self._add_node_row("merge", below.row_index, self._measure("merge", below)[1])
        has_merged_states = self._boundary.readout == "final" and len(self._layers[-1]) > 1  # of two different steps
        if not (self._boundary.has_output_nodes or has_merged_states):
            self._reserve_label_space(below)
        self._add_node_row("output", 0, 0.0)

    def _reserve_label_space(self, reference: SignalReference | None) -> None:
        """Reserve a segment of the rising wire of `reference` for its label."""
        if reference and (height := self._measure_maximum("beside", reference, self._steps)[1]):
            self._label_levels[reference] = self._occupied_top - _CLEARANCE - height / 2
            self._occupied_top -= _CLEARANCE + height

    def _add_node_row(self, kind: str, index: int, height: float, down: float = 0.0, up: float = 0.0) -> None:
        """Add a row of nodes, whose labels and loops extend `down` and `up` from its centre."""
        middle = min(self._top - _MIN_WIRE_LENGTH - height / 2, self._occupied_top - _ROW_GAP - max(down, height / 2))
        self.rows[kind, index] = middle, height
        self._top, self._occupied_top = middle - height / 2, middle - max(up, height / 2)

    def _add_direction_row(self, index: int, row: RowStructure) -> None:
        upper = _count_upper_rails(row)
        label_heights = [self._measure_rail_label(index, state, self._steps)[1] for state in row.rails]
        offsets = [0.0]
        for rail_index in range(1, len(label_heights)):
            offsets.append(
                offsets[-1]
                + (
                    _MIDDLE_RAIL_GAP
                    if rail_index == upper
                    else label_heights[rail_index if rail_index < upper else rail_index - 1] + 0.5
                )
            )
        self._rails.append({state: y - offsets[-1] / 2 for state, y in zip(row.rails, offsets, strict=False)})
        height = max(self._measure("cell", SignalReference(index, row.core, None))[1], offsets[-1] + 1.3)
        head = self._measure("head", SignalReference(index, row.head, None))[1] if row.head else 0.0
        down, up, over_head = 0.0, 0.0, 0.0
        for rail_index, state in enumerate(row.rails):
            extent = abs(self._rails[index][state]) + label_heights[rail_index]
            for view in (view for view in self._views if view.folded):
                loop = (
                    self._compute_loop_extent(index, rail_index, view, head if state == row.head else height)
                    + _WIRE_CLEARANCE
                    - _ROW_GAP
                )
                extent, over_head = (extent, loop) if state == row.head else (max(extent, loop), over_head)
            down, up = (down, max(up, extent)) if rail_index < upper else (max(down, extent), up)
        self._add_node_row("cell", index, height, down, up)
        if row.head:
            self._reserve_label_space(None if row.core in row.rails else SignalReference(index, row.core, None))
            self._add_node_row("head", index, head, up=over_head)

    def _get_loop_depth(self, index: int, rail_index: int) -> int:
        row = self._direction_rows[index]
        return rail_index if rail_index < _count_upper_rails(row) else len(row.rails) - 1 - rail_index

    def _compute_loop_extent(self, index: int, rail_index: int, view: NetworkView, height: float) -> float:
        """Return the distance from a node's centre to the far side of the loop of rail `rail_index`."""
        row = self._direction_rows[index]
        state = row.rails[0 if rail_index < _count_upper_rails(row) else -1]
        offset = 0.0 if state == row.head else abs(self._rails[index][state])
        label_height = self._measure_rail_label(index, state, view.steps, view.is_standalone)[1]
        return max(
            height / 2 + _WIRE_CLEARANCE, offset + label_height + _CLEARANCE
        ) + _LOOP_PITCH * self._get_loop_depth(index, rail_index)

    def place_view(self, view: NetworkView, origin: float = 0.0) -> NetworkLayout:
        """Place one view, with its first column at x = `origin`."""
        rails = [
            (n, rail_index, state)
            for n, row in enumerate(self._direction_rows)
            for rail_index, state in enumerate(row.rails)
        ]
        gap = (
            max((self._measure_rail_label(n, s, view.steps, view.is_standalone)[0] for n, _, s in rails), default=0.0)
            + 0.5
        )
        gap = max(gap + 0.3 if view.folded else gap, _MIN_STEP_GAP) if view.is_standalone else max(gap - 0.1, 1.5)
        beside = max(
            (self._measure_maximum("beside", reference, view.steps)[0] for reference in self._label_levels), default=0.0
        )
        gap = max(gap, beside + _CLEARANCE - self.cell_width / 2)
        loops = (
            gap + _LOOP_PITCH * max((self._get_loop_depth(n, rail_index) for n, rail_index, _ in rails), default=0)
            if view.folded
            else 0.0
        )
        shift = (
            self.cell_width / 2 + loops + _WIRE_CLEARANCE
        ) / 2  # of each direction's boxes from the middle of their column
        ends = [self._boundary.min_column_width, self._measure_maximum("input", _INPUT, view.steps)[0]]
        if self._boundary.has_output_nodes:
            ends.append(self._measure_maximum("output", self._output, view.steps)[0])
        leads = [self._compute_lead_length(n, shift, state) for n, _, state in rails] + [
            _WIRE_CLEARANCE if self._forks else 0.0
        ]
        pitch = max(self.cell_width + max(leads) + gap, max(ends) + 2 * _CLEARANCE)
        distances = (
            pitch + (0 if _is_adjacent(*pair) else _ELLIPSIS_WIDTH + _STUB_LENGTH) for pair in pairwise(view.steps)
        )
        layout = NetworkLayout([], [], [], list(accumulate(distances, initial=origin)), [], [])
        tops = [self._place_column(layout, step, x, shift) for step, x in zip(view.steps, layout.columns, strict=True)]
        self._place_outputs(layout, tops, shift)
        for index, rail_index, _ in rails:
            if view.folded:
                self._place_loop(layout, view, index, rail_index, self._get_side(index) * shift, gap)
            else:
                self._place_rail(layout, view, index, rail_index, shift, pitch)
        return layout

    def _get_side(self, index: int) -> int:
        """Return the side of its column on which row `index` is placed: -1 or 1 if bidirectional, else 0."""
        if index in self._forks:
            return -1
        return 1 if index - 1 in self._forks else 0

    def _compute_lead_length(self, index: int, shift: float, state: str) -> float:
        """Return the extra rail length that `state` needs in row `index` for crossings and output feedback."""
        length = 2 * shift - self.cell_width / 2 if self._get_side(index) else 0.0
        if self._boundary.has_feedback:
            length += FEEDBACK_LEAD + max(0.0, self._boundary.min_column_width - self.cell_width) / 2
        return length + 0.9 if state == self._direction_rows[index].head else length

    def _add_node(
        self, layout: NetworkLayout, kind: str, reference: SignalReference, x: float, width: float
    ) -> NetworkNode:
        y, height = self.rows[kind, reference.row_index]
        layout.boxes.append(NetworkNode(kind, reference, x, y, width, height))
        return layout.boxes[-1]

    def _add_rising_wire(self, layout: NetworkLayout, source: NetworkNode, *branches: Sequence[Point]) -> None:
        start = (source.x, source.y - source.height / 2)
        layout.wires.append(NetworkWire(source.reference, [[start, *branch] for branch in branches]))
        if (level := self._label_levels.get(source.reference._replace(step=None))) is not None:
            is_on_right = source.kind != "merge" and self._get_side(source.reference.row_index) > 0
            layout.labels.append(NetworkLabel(source.reference, source.x, level, (1 if is_on_right else -1, 0)))

    def _place_column(self, layout: NetworkLayout, step: int | None, x: float, shift: float) -> list[NetworkNode]:
        """Place the nodes of `step` at `x`, and return the last layer's topmost node for each direction."""
        width, height = self._measure("input", input_reference := _INPUT._replace(step=step))
        layout.boxes.append(NetworkNode("input", input_reference, x, height / 2, width, height))
        tops, index = layout.boxes[-1:], 0
        for layer in self._layers:
            below, cells, tops = self._merge_directions(layout, tops, shift), [], []
            for n, row in enumerate(layer, index):
                cell_x = x + self._get_side(n) * shift
                cells.append(
                    top := self._add_node(layout, "cell", SignalReference(n, row.core, step), cell_x, self.cell_width)
                )
                if row.head:
                    top = self._add_node(layout, "head", SignalReference(n, row.head, step), cell_x, self.cell_width)
                    self._add_rising_wire(layout, cells[-1], [_get_bottom(top)])
                tops.append(top)
            if (fork := self._forks.get(index)) is None:
                self._add_rising_wire(layout, below, [_get_bottom(cells[0])])
            else:
                self._add_rising_wire(
                    layout, below, *([(x, fork), (cell.x, fork), _get_bottom(cell)] for cell in cells)
                )
            index += len(cells)
        return tops

    def _merge_directions(self, layout: NetworkLayout, tops: Sequence[NetworkNode], shift: float) -> NetworkNode:
        """Add and return a merge node for the two nodes in `tops`, whose steps may differ.

        Return a single node as is.
        """
        if len(tops) == 1:
            return tops[0]
        forward, backward = tops
        step = forward.reference.step if forward.reference.step == backward.reference.step else None
        reference, distance = forward.reference._replace(is_merged=True, step=step), abs(forward.x - backward.x)
        width = self._measure("merge", reference)[0]
        has_side_entries = step is None and distance > max(width + 2 * _MIN_WIRE_LENGTH, 2 * shift + _CLEARANCE)
        merge = self._add_node(
            layout,
            "merge",
            reference,
            (forward.x + backward.x) / 2,
            width if has_side_entries else max(width, distance + 1.5),
        )
        for top in tops:
            side_x = merge.x + (width if top.x > merge.x else -width) / 2
            bends = [(top.x, merge.y), (side_x, merge.y)] if has_side_entries else [(top.x, _get_bottom(merge)[1])]
            self._add_rising_wire(layout, top, bends)
        return merge

    def _place_outputs(self, layout: NetworkLayout, tops: Sequence[Sequence[NetworkNode]], shift: float) -> None:
        """Wire the outputs that the readout uses. `tops` are the last layer's nodes, by column and direction."""
        readout, level = self._boundary.readout, self.rows["output", 0][0]
        if readout == "final":
            tops = [[tops[0 if row.is_backward else -1][index] for index, row in enumerate(self._layers[-1])]]
        elif readout != "sequence":
            tops = tops[-1:] if readout else []
        for nodes in tops:
            source = self._merge_directions(layout, nodes, shift)
            self._add_rising_wire(layout, source, [(source.x, level)])
            if self._boundary.has_output_nodes:
                reference = self._output._replace(step=source.reference.step)
                width, height = self._measure("output", reference)
                layout.boxes.append(NetworkNode("output", reference, source.x, level - height / 2, width, height))
            else:
                layout.exits.append((source.reference.step, (source.x, level)))

    def _get_rail_geometry(self, index: int, rail_index: int) -> tuple[str, float, float, int]:
        """Return a rail's state, the y at which it leaves and enters a step, and the side of its labels."""
        row = self._direction_rows[index]
        state = row.rails[rail_index]
        entry_y = self.rows["cell", index][0] + self._rails[index][state]
        exit_y = self.rows["head", index][0] if state == row.head else entry_y
        return state, exit_y, entry_y, -1 if rail_index < _count_upper_rails(row) else 1

    def _place_rail(
        self, layout: NetworkLayout, view: NetworkView, index: int, rail_index: int, shift: float, pitch: float
    ) -> None:
        state, exit_y, entry_y, side = self._get_rail_geometry(index, rail_index)
        direction, lead = (
            -1 if self._direction_rows[index].is_backward else 1,
            self._compute_lead_length(index, shift, state),
        )
        free = pitch - self.cell_width - lead
        order = [(s, x + self._get_side(index) * shift) for s, x in zip(view.steps, layout.columns, strict=True)][
            ::direction
        ]

        def add_rail_wire(reference: SignalReference, points: list[Point]) -> None:
            layout.wires.append(NetworkWire(reference, [points]))
            layout.labels.append(NetworkLabel(reference, points[-1][0] - direction * free / 2, entry_y, (0, side)))

        entry_x = order[0][1] - direction * self.cell_width / 2
        if self._boundary.has_initial_states:
            add_rail_wire(
                SignalReference(index, get_delayed_name(state), order[0][0]),
                [(entry_x - direction * free, entry_y), (entry_x, entry_y)],
            )
        for step, x in order if self._boundary.has_final_states else order[:-1]:
            start = x + direction * self.cell_width / 2
            drop = (
                [(start + direction * lead, exit_y), (start + direction * lead, entry_y)] if exit_y != entry_y else []
            )
            add_rail_wire(
                SignalReference(index, state, step),
                [(start, exit_y), *drop, (start + direction * (lead + free), entry_y)],
            )
        for (step, _), (next_step, x) in pairwise(order):
            if not _is_adjacent(step, next_step):
                entry_x = x - direction * self.cell_width / 2
                stub = [(entry_x - direction * _STUB_LENGTH, entry_y), (entry_x, entry_y)]
                layout.wires.append(NetworkWire(SignalReference(index, get_delayed_name(state), next_step), [stub]))
                if rail_index == 0:
                    layout.ellipses.append((stub[0][0] - direction * _ELLIPSIS_WIDTH / 2, self.rows["cell", index][0]))

    def _place_loop(
        self, layout: NetworkLayout, view: NetworkView, index: int, rail_index: int, x: float, gap: float
    ) -> None:
        state, exit_y, entry_y, side = self._get_rail_geometry(index, rail_index)
        row, step = self._direction_rows[index], view.steps[0]
        middle, height = self.rows["head" if state == row.head else "cell", index]
        far, direction = (
            middle + side * self._compute_loop_extent(index, rail_index, view, height),
            -1 if row.is_backward else 1,
        )
        edge, turn = (
            direction * self.cell_width / 2,
            direction * (self.cell_width / 2 + gap + _LOOP_PITCH * self._get_loop_depth(index, rail_index)),
        )
        out = [(x + edge, exit_y), (x + turn, exit_y), (x + turn, far), (x + direction * self._crossing_gap / 2, far)]
        back = [
            (x - direction * self._crossing_gap / 2, far),
            (x - turn, far),
            (x - turn, entry_y),
            (x - edge, entry_y),
        ]
        layout.wires.append(NetworkWire(SignalReference(index, state, step), [out], has_arrowhead=False))
        layout.wires.append(NetworkWire(SignalReference(index, get_delayed_name(state), step), [back], is_delayed=True))
        layout.labels.append(
            NetworkLabel(SignalReference(index, state, step), x + edge + direction * gap / 2, exit_y, (0, side))
        )
        if view.is_standalone:
            layout.labels.append(
                NetworkLabel(
                    SignalReference(index, get_delayed_name(state), step),
                    x - edge - direction * gap / 2,
                    entry_y,
                    (0, side),
                )
            )
