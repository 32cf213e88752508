"""Classify a cell's signals by shape (one number, key, matrix), and choose the stroke that shows it."""

from functools import lru_cache

from lstm_diagrams.ir.axis_constraints import Axis
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.memory_structure import find_memory_structures, is_rewrite
from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.probe_shapes import infer_probe_shapes, is_scalar
from lstm_diagrams.ir.shape_inference import find_units_signal, group_by_width
from lstm_diagrams.scene.strokes import RIBBON_WIDTH, StrokeStyle
from lstm_diagrams.styling.signal_formatter import SignalFormatter


def is_image_cell(cell: Cell) -> bool:
    """Return whether `cell` has a convolution, so that its signals of rank 2 and 3 are images."""
    return any(term.convolution for node in cell.nodes.values() for term in node.terms)


def is_matrix(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is a matrix. An image and a row vector are not."""
    return cell.nodes[signal].rank == 2 and not is_image_cell(cell) and infer_probe_shapes(cell)[signal][0] > 1


@lru_cache(maxsize=256)
def find_column_signals(cell: Cell) -> frozenset[str]:
    """Return the signals of `cell` that are indexed by matrix column instead of by unit, such as keys and queries."""
    groups, column_groups = group_by_width(cell), set[Axis]()
    for signal, node in cell.nodes.items():
        if node.op in (Op.OUTER, Op.MATVEC) or node.function == Op.ROW:
            column_groups.update(groups[name] for name in (signal, *node.inputs))
    column_groups.discard(groups[find_units_signal(cell)])
    return frozenset(signal for signal in cell.nodes if groups[signal] in column_groups and not is_scalar(cell, signal))


def is_learned_constant(cell: Cell, signal: str) -> bool:
    """Return whether `signal` depends on parameters, and on no input or state."""
    nodes = (cell.nodes[name] for name in (signal, *cell.ancestors[signal]))
    return signal in cell.constant_signals and any(node.op == Op.PARAMETER or node.terms for node in nodes)


def is_norm(node: Node) -> bool:
    """Return whether `node` is a normalisation, which is identified by its epsilon setting."""
    return node.op == Op.FUNCTION and "epsilon" in node.operation.settings


def _is_subtracted(cell: Cell, signal: str) -> bool:
    """Return whether each consumer of `signal` subtracts it, or a multiple of it."""
    return all(
        node.signs[node.operands.index(signal)] < 0
        if node.op == Op.ADD
        else node.op == Op.MULTIPLY and _is_subtracted(cell, node.signal)
        for node in map(cell.nodes.__getitem__, cell.consumers[signal])
    )


def get_access_key(cell: Cell, signal: str) -> str | None:
    """Return the message key of the matrix memory access by `signal` (write, erase or read), or None."""
    node = cell.nodes[signal]
    states = {state for state in cell.states if is_matrix(cell, state)}
    if node.op == Op.OUTER:
        is_written = any(signal == state or signal in cell.ancestors[state] for state in states)
        # An outer product that multiplies the state, as in S(I - kkᵀ), is no write.
        is_factor = any(other.op == Op.MATMUL and signal in cell.ancestors[name] for name, other in cell.nodes.items())
        coefficients = (name for structure in find_memory_structures(cell).values() for name in structure.coefficients)
        if not is_written or is_factor or any(signal == s or signal in cell.ancestors[s] for s in coefficients):
            return None
        if is_rewrite(cell, signal):
            return "memory_erase" if _is_subtracted(cell, signal) else None
        return "memory_write"
    if node.op == Op.MATVEC:
        matrix = str(node.operands[0])
        is_read = any(cell.get_undelayed_name(name) in states for name in (matrix, *cell.ancestors[matrix]))
        return "memory_read" if is_read else None
    return None


def is_fixed_decay(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is a matrix memory's previous value times a number between 0 and 1."""
    node = cell.nodes[signal]
    numbers = [operand for operand in node.operands if not isinstance(operand, str)]
    is_scaled = node.op == Op.MULTIPLY and len(numbers) == len(node.operands) - 1 == 1 and 0 < numbers[0] < 1
    is_on_path = any(signal in structure.path for structure in find_memory_structures(cell).values())
    return is_scaled and is_on_path and is_matrix(cell, signal) and bool(cell.nodes[node.inputs[0]].state)


def get_extra_gap(cell: Cell, signal: str) -> float:
    """Return the additional distance that labels keep from the centre line of a wire of `signal`."""
    return RIBBON_WIDTH / 2 - 0.04 if signal in cell.nodes and is_matrix(cell, signal) else 0.0


def create_stroke_style(formatter: SignalFormatter, signal: str, is_thick: bool, is_dashed: bool) -> StrokeStyle:
    """Return the style of a wire of `signal`: a ribbon for a matrix, and a thin line for one number."""
    colour, cell = formatter.get_colours(signal).line, formatter.cell
    ribbon_fill = formatter.context.theme.tint_colour(colour, 0.1) if is_matrix(cell, signal) else ""
    return StrokeStyle(colour, is_thick, is_dashed, is_scalar(cell, signal), ribbon_fill)
