"""One cell's panel in any style, without captions or legend."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lstm_diagrams.diagram.cell_geometry import CellGeometry, compute_cell_geometry
from lstm_diagrams.diagram.cell_painter import PANEL_MARGIN, paint_cell
from lstm_diagrams.diagram.diagram import iterate_diagrams
from lstm_diagrams.diagram.emphasis import Emphasis, select_focus
from lstm_diagrams.diagram.legend_keys import UNFAMILIAR_KEYS, iterate_diagram_keys
from lstm_diagrams.diagram.loss import get_loss_step
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.grid import format_output_terminal, format_state_terminal
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.styling.signal_formatter import SignalFormatter

LEGEND_ORDER = (
    *UNFAMILIAR_KEYS,
    *("sum", "activation", "norm", "formula", "constant", "block"),
    *("multiply", "add", "divide", "unweighted", "copy", "join", "late"),
)


class CellPanel(NamedTuple):
    block: Block
    legend_keys: Sequence[str]  # of the symbols that it uses
    geometry: CellGeometry | None = None
    disc_count: int = 0  # of the callouts that are numbered
    top_margin: float = 0.0  # the height that callouts add above the cell


def _compute_norms(formatter: SignalFormatter, values: StepValues) -> dict[str, float]:
    return {signal: min(1e300, math.hypot(*values.by_signal[signal])) for signal in formatter.cell.nodes}


def get_max_norm(formatter: SignalFormatter, values: StepValues | None) -> float:
    """Return the largest gradient norm of a cell's signals, or 0 without --gradients."""
    return max(_compute_norms(formatter, values).values()) if values and values.is_gradient else 0.0


def compute_emphasis(formatter: SignalFormatter, values: StepValues | None, max_norm: float = 0.0) -> Emphasis:
    """Return the focus and the gradient levels. The cells of one figure share `max_norm`."""
    levels = {}
    if values and values.is_gradient:
        max_norm = max_norm or get_max_norm(formatter, values) or 1
        levels = {signal: norm / max_norm for signal, norm in _compute_norms(formatter, values).items()}
        # The gradient arrives from the next step or, at the step of the loss, from the output.
        subject = formatter.subject
        assert subject.trace is not None
        if values.step == get_loss_step(subject):
            levels |= dict.fromkeys(map(format_state_terminal, formatter.cell.states), 0.0)
        elif subject.layer == len(subject.trace.layers) - 1:
            levels |= dict.fromkeys(map(format_output_terminal, formatter.cell.results), 0.0)
    return Emphasis(select_focus(formatter.cell, formatter.context.view.focus), gradient_levels=levels)


def list_legend_keys(formatter: SignalFormatter, block: Block, geometry: CellGeometry | None) -> list[str]:
    """List the legend keys of the symbols in the panel `block`. `geometry` is None in the graph style."""
    nodes = geometry.visible_nodes if geometry else list(formatter.cell.nodes.values())
    wires = geometry.layout.wires if geometry else ()
    is_olah = geometry is not None and geometry.layout.placement.style == "olah"
    has_feedback = (
        geometry is None or bool(geometry.layout.placement.rings) or any(wire.path.is_delayed for wire in wires)
    )
    is_used_by_key = {
        "sum": any(node.terms and not any(term.convolution for term in node.terms) for node in nodes),
        "activation": any(node.function in FUNCTIONS and (node.op == Op.FUNCTION or not is_olah) for node in nodes),
        **{
            op: any(node.op == op and len(node.inputs) > 1 for node in nodes) for op in (Op.MULTIPLY, Op.ADD, Op.DIVIDE)
        },
        "unweighted": any(not term.weight and term.sign > 0 for node in nodes for term in node.terms),
        "copy": any(not wire.path.target for wire in wires) or (geometry is None and bool(formatter.cell.states)),
        "join": geometry is not None and bool(geometry.layout.placement.bus),
        "late": bool(formatter.cell.states) and has_feedback,
    }
    diagram_keys = {*iterate_diagram_keys(formatter.cell, next(iterate_diagrams(block.shapes)).diagram)}
    return [key for key in LEGEND_ORDER if is_used_by_key.get(key) or key in diagram_keys]


def _draw_plain_panel(
    formatter: SignalFormatter, style: str, values: StepValues | None, emphasis: Emphasis, width: float
) -> CellPanel:
    """Draw a cell in `style` without callouts, widening its gaps until the panel reaches `width`."""
    if style == "graph":
        from lstm_diagrams.diagram.graph_style import draw_graph_style

        block = draw_graph_style(formatter, values, emphasis)
        return CellPanel(block, list_legend_keys(formatter, block, None))
    geometry = compute_cell_geometry(formatter, style, values, fill_width=max(0.0, width - 2 * PANEL_MARGIN))
    block = paint_cell(geometry, values, emphasis)
    return CellPanel(block, list_legend_keys(formatter, block, geometry), geometry)


def draw_cell_panel(
    formatter: SignalFormatter,
    style: str,
    values: StepValues | None,
    emphasis: Emphasis,
    fills_page: bool = True,
    first_disc_number: int = 1,
    hidden_callouts: Collection[str] = (),
) -> CellPanel:
    """Draw a cell in `style`. With `fills_page` and a page width, its gaps expand to fill that width."""
    context = formatter.context
    width = context.available_width if fills_page and context.page_width and not context.is_slide else 0.0
    if not context.view.callout:
        return _draw_plain_panel(formatter, style, values, emphasis, width)
    from lstm_diagrams.diagram.callouts import add_callouts

    def draw_with_callouts(cell_width: float) -> tuple[CellPanel, float]:
        """Return the panel, and the width that its callouts add."""
        panel = _draw_plain_panel(formatter, style, values, emphasis, cell_width)
        max_width = width if context.page_width else math.inf
        result = add_callouts(formatter, panel.block, max_width, first_disc_number, hidden_callouts)
        return panel._replace(**result._asdict()), result.block.width - panel.block.width

    narrow, margin = draw_with_callouts(0.0)
    if narrow.block.width >= width:
        return narrow
    stretched, _ = draw_with_callouts(width - margin)  # a remark at the side keeps its margin
    return stretched if stretched.disc_count <= narrow.disc_count else narrow
