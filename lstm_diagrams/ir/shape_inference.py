"""Infer the shape of every signal and parameter from a cell's structure."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.axis_constraints import Axis, AxisPair, list_axis_constraints
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.declarations import Shape as Shape
from lstm_diagrams.ir.node import split_delay
from lstm_diagrams.ir.roles import find_main_memory, find_roles

DEFAULT_SIZE = 3  # the unit count, the input width and a kernel's side, where nothing determines them


class InferredSizes(NamedTuple):
    shapes: Mapping[str, Shape]  # of each signal
    signals: Mapping[str, int]  # the width of each signal: the length of its first axis
    parameters: Mapping[str, Shape]
    is_input_free: bool  # nothing determined the width of x
    has_free_units: bool  # some axis defaulted to the hidden size
    axis_groups: Mapping[Axis, Axis]  # for each axis, the representative of those that must be equally long


def format_shape(shape: Shape) -> str:
    """Format `shape` for a message."""
    return " × ".join(map(str, shape)) or "one number"


def find_units_signal(cell: Cell) -> str:
    """Return the signal whose width is the unit count of `cell`: its main memory, or else its hidden state."""
    return find_main_memory(cell) or find_roles(cell).hidden or cell.output


@lru_cache(maxsize=256)
def group_by_width(cell: Cell) -> dict[str, Axis]:
    """Map each signal and parameter to a key that is equal for those whose first axes must be equally long."""
    return {name: group for (name, index), group in infer_sizes(cell, {}, {}).axis_groups.items() if index == 0}


def infer_sizes(
    cell: Cell,
    weight_shapes: Mapping[str, Shape],
    stated_sizes: Mapping[str, int | Shape],
    hidden_size: int | None = None,
    location: str = "",
) -> InferredSizes:
    """Infer all shapes from `weight_shapes`, `stated_sizes` and the sizes that `cell` declares.

    A stated int is the length of the first axis. An undetermined axis has the length `hidden_size`.
    """
    solver = _ShapeSolver(cell, location or cell.name)
    for name, shape in weight_shapes.items():
        solver.apply_weight_shape(name, shape)
    for name in cell.inputs:
        if name != "x" and name not in cell.declarations.shapes:
            solver.set_length((name, 0), 1, f"the input {name} has one column unless [sizes] sets it", can_spread=False)
    for name, size in (*cell.declarations.shapes.items(), *stated_sizes.items()):
        solver.apply_stated_shape(name, (size,) if isinstance(size, int) else size)
    return solver.solve(hidden_size)


class _Length(NamedTuple):
    value: int
    reason: str
    order: int


class _ShapeSolver:
    """A union-find structure over axes. The first mismatch is raised at the end, when every shape can be printed."""

    def __init__(self, cell: Cell, location: str) -> None:
        self._cell, self._location, self._constraints = cell, location, list_axis_constraints(cell)
        self._parents = {(name, index): (name, index) for name, rank in cell.ranks.items() for index in range(rank)}
        self._lengths: dict[Axis, _Length] = {}  # by root
        self._length_count = 0
        self._confined_axes: list[Axis] = []  # of length 1, and broadcast even against an undetermined axis
        self._mismatch: tuple[str, str] | None = None  # its cause, and the node where it shows

    def apply_weight_shape(self, name: str, shape: Shape) -> None:
        is_matrix, rank = self._cell.parameter_kinds[name] == "matrix", self._cell.ranks[name]
        if len(shape) != rank or 0 in shape:
            expected = f"an array of {rank} axes" if rank > 1 else "a list with one number per unit"
            if is_matrix:
                expected = "a matrix, outputs × inputs" if rank == 2 else "a kernel, outputs × inputs × pixels"
            raise Error(f"{self._location}: {name} must be {expected}, but its shape is {format_shape(shape)}.")
        for index, length in enumerate(shape):
            reason = f"{name} has {length} numbers" if rank == 1 else f"{name} has the shape {format_shape(shape)}"
            if is_matrix and rank == 2:
                reason = f"{name} has {length} {('rows', 'columns')[index]} (a matrix is outputs × inputs)"
            self.set_length((name, index), length, reason)

    def apply_stated_shape(self, name: str, shape: Shape) -> None:
        cell, reason = self._cell, f"the size of {name} is given as {format_shape(shape)}"
        first_index, rank = 0, cell.ranks[name]
        if name in self._constraints.kernels and len(shape) <= rank - 2:
            first_index, shape = 2, shape * (rank - 2) if len(shape) == 1 else shape
        if len(shape) > rank:
            raise Error(f"{self._location}: {reason}, but {name} has {rank} axes. Specify one length for each.")
        can_spread = name == "x" or (name not in cell.inputs and name not in cell.parameter_kinds)
        for index, length in enumerate(shape, first_index):
            self.set_length((name, index), length, reason, can_spread=can_spread)

    def _find_root(self, axis: Axis) -> Axis:
        while (parent := self._parents[axis]) != axis:
            axis = parent
        return axis

    def _find_roots(self, axes: Iterable[Axis]) -> set[Axis]:
        return set(map(self._find_root, axes))

    def _get_length(self, axis: Axis) -> int:
        """Return the length of `axis`, or 0 while it is undetermined."""
        length = self._lengths.get(self._find_root(axis))
        return length.value if length else 0

    def set_length(self, axis: Axis, value: int, reason: str, signal: str = "", can_spread: bool = True) -> None:
        self._length_count += 1
        length = _Length(value, reason, self._length_count)
        if (existing := self._lengths.setdefault(self._find_root(axis), length)).value != value:
            self._record_mismatch(existing, length, signal)
        if value == 1 and not can_spread:
            self._confined_axes.append(axis)

    def _record_mismatch(self, first: _Length, second: _Length, signal: str) -> None:
        earlier, later = sorted((first, second), key=lambda length: length.order)
        cause = f"{later.reason}, but {earlier.reason}, and the equations need the two to agree"
        self._mismatch = self._mismatch or (cause, signal)

    def _unify_axes(self, pair: AxisPair) -> None:
        operand, result = self._find_root(pair.operand), self._find_root(pair.result)
        operand_length, result_length = self._lengths.get(operand), self._lengths.get(result)
        if operand_length and result_length and operand_length.value != result_length.value:
            self._record_mismatch(operand_length, result_length, pair.signal)
        elif operand != result:
            self._parents[result] = operand
            if result_length:
                self._lengths.setdefault(operand, self._lengths.pop(result))

    def solve(self, hidden_size: int | None) -> InferredSizes:
        cell, constraints = self._cell, self._constraints
        for axis, signal in constraints.unit_axes:
            self.set_length(axis, 1, f"{signal} has an axis of length 1", can_spread=False)
        for pair in constraints.equal:
            self._unify_axes(pair)
        self._propagate_unit_lengths()
        self._resolve_broadcasts()
        self._propagate_lengths()
        is_input_tied = self._find_root(("x", 0)) == self._find_root((find_units_signal(cell), 0))
        is_input_free = not self._get_length(("x", 0)) and not (is_input_tied and hidden_size)
        has_free_units = self._assign_defaults(hidden_size or DEFAULT_SIZE, is_input_tied)
        shapes = {name: tuple(self._get_length((name, i)) for i in range(rank)) for name, rank in cell.ranks.items()}
        if self._mismatch:
            cause, signal = self._mismatch
            raise Error(f"{self._location}: {cause}.{_describe_node(cell, signal, shapes) if signal else ''}")
        return InferredSizes(
            {signal: shapes[signal] for signal in cell.nodes},
            {signal: shapes[signal][0] for signal in cell.nodes},
            {name: shapes[name] for name in cell.parameters},
            is_input_free,
            has_free_units,
            {axis: self._find_root(axis) for axis in self._parents},
        )

    def _propagate_unit_lengths(self) -> None:
        """Give length 1 to the operands of a result of length 1, and to a result whose operands all have it."""
        pairs, cell = self._constraints.broadcastable, self._cell
        if all(length.value > 1 for length in self._lengths.values()):
            return
        self._unify_unit_results(pairs, [])
        # A state depends on itself, so start from all computed axes and remove those with a longer operand.
        anchors = self._find_roots(axis for axis in self._parents if axis[0] in (*cell.inputs, *cell.parameters))
        candidates = self._find_roots(pair.result for pair in pairs) - anchors - self._lengths.keys()
        while rejected := candidates & self._find_roots(
            pair.result
            for pair in pairs
            if self._get_length(pair.operand) != 1 and self._find_root(pair.operand) not in candidates
        ):
            candidates -= rejected
        self._unify_unit_results(pairs, [pair for pair in pairs if self._find_root(pair.result) in candidates])

    def _unify_unit_results(self, pairs: list[AxisPair], forward_pairs: list[AxisPair]) -> None:
        while pending := [
            *(pair for pair in pairs if self._get_length(pair.result) == 1 and not self._get_length(pair.operand)),
            *(
                pair
                for pair in forward_pairs
                if self._get_length(pair.operand) == 1 and not self._get_length(pair.result)
            ),
        ]:
            for pair in pending:
                self._unify_axes(pair)

    def _resolve_broadcasts(self) -> None:
        """Broadcast each length-1 operand axis if the result axis is determined; otherwise unify the two axes."""
        constraints, broadcasts = self._constraints, []
        for pair in constraints.broadcastable:
            if self._get_length(pair.operand) == 1 != self._get_length(pair.result):
                broadcasts.append(pair)
            else:
                self._unify_axes(pair)
        if not broadcasts:
            return
        confined, input_root = self._find_roots(self._confined_axes), self._find_root(("x", 0))
        matrix_sides = self._find_roots(
            a for a in self._parents if a[0] in self._cell.nodes and self._cell.ranks[a[0]] > 1
        )
        determined = self._find_roots(
            [
                *(
                    (source, 0)
                    for matrix, sources in constraints.concatenations
                    if self._get_length((matrix, 1))
                    for source in sources
                ),
                *(axis for division in constraints.divisions for axis in division.axes[:2]),
            ]
        )
        for pair in broadcasts:
            operand, result = self._find_root(pair.operand), self._find_root(pair.result)
            is_set = (
                self._get_length(result) or result in determined or (result in matrix_sides and operand != input_root)
            )
            if operand not in confined and not is_set:
                self._unify_axes(pair)

    def _propagate_lengths(self) -> None:
        """Propagate axis lengths through the non-equality constraints until a fixed point is reached."""
        constraints, solved_count = self._constraints, -1
        while solved_count < len(self._lengths):
            solved_count = len(self._lengths)
            for matrix, sources in constraints.concatenations:
                self._solve_concatenation(matrix, sources)
            for (operand, result, signal), divisor in constraints.divisions:
                operand_length, result_length = self._get_length(operand), self._get_length(result)
                if operand_length % divisor:
                    cause = f"{operand[0]} has {operand_length} units, which is no multiple of {divisor}"
                    self._mismatch = self._mismatch or (cause, signal)
                elif operand_length:
                    reason = f"a chunk of {operand[0]} has {operand_length // divisor} units"
                    self.set_length(result, operand_length // divisor, reason, signal)
                elif result_length:
                    self.set_length(
                        operand, result_length * divisor, f"{operand[0]} is {divisor} chunks of {result_length}"
                    )
            for (operand, result, signal), kernel_axis, convolution in constraints.slidings:
                if (image_length := self._get_length(operand)) and (kernel_length := self._get_length(kernel_axis)):
                    length = convolution.compute_output_length(operand[1] - 1, image_length, kernel_length)
                    if length < 1:
                        self._mismatch = self._mismatch or (f"{kernel_axis[0]} is larger than {operand[0]}", signal)
                    self.set_length(
                        result, max(1, length), f"the convolution of {operand[0]} has a side of {length}", signal
                    )

    def _solve_concatenation(self, matrix: str, sources: tuple[str, ...]) -> None:
        column_count, total = self._get_length((matrix, 1)), sum(self._get_length((source, 0)) for source in sources)
        unsolved = [(source, 0) for source in sources if not self._get_length((source, 0))]
        if not unsolved:
            self.set_length((matrix, 1), total, f"{matrix} reads {' and '.join(sources)}, of width {total}")
        elif column_count and len(self._find_roots(unsolved)) == 1:
            width = max(1, (column_count - total) // len(unsolved))
            self.set_length(unsolved[0], width, f"{matrix} has {column_count} columns")

    def _assign_defaults(self, hidden_size: int, is_input_tied: bool) -> bool:
        """Give each undetermined axis its default length. Return whether any took `hidden_size`."""
        constraints, cell = self._constraints, self._cell
        derived = self._find_roots(
            [
                *(division.axes.operand for division in constraints.divisions),
                *(s.axes.result for s in constraints.slidings),
            ]
        )
        fixed_defaults = [axis for axis in self._parents if axis[0] in constraints.kernels and axis[1] > 1]
        if not is_input_tied and self._find_root(("x", 0)) not in derived:
            fixed_defaults.append(("x", 0))
        for axis in fixed_defaults:
            if not self._get_length(axis):
                self.set_length(axis, DEFAULT_SIZE, f"the size of {axis[0]} is {DEFAULT_SIZE} by default")
        self._propagate_lengths()
        has_free_units = False
        # Signals go before parameters, and an axis that follows from another goes last.
        for axis in sorted(
            self._parents, key=lambda axis: (self._find_root(axis) in derived, axis[0] not in cell.nodes)
        ):
            if not self._get_length(axis):
                self.set_length(axis, hidden_size, f"the hidden size is {hidden_size}")
                self._propagate_lengths()
                has_free_units = True
        return has_free_units


def _describe_node(cell: Cell, signal: str, shapes: Mapping[str, Shape]) -> str:
    """Return a sentence with the location of the node `signal` and the shapes of its operands."""
    node, equation = cell.nodes[signal], split_delay(signal)[0]
    while equation not in cell.locations and cell.consumers[equation]:
        equation = cell.consumers[equation][0]
    names = [*(term.weight for term in node.terms if term.weight), *([node.state] if node.state else node.inputs)]
    if node.is_named or len(names) < 2:
        names.append(signal)
    listing = ", ".join(f"{name} is {format_shape(shapes[name])}" for name in dict.fromkeys(names))
    return f" See {cell.locations.get(equation, cell.name)}, where {listing}."
