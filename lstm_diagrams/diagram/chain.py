"""An unrolled chain of cells, one for each step."""

from collections.abc import Callable, Sequence

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.diagram.cell_geometry import CellGeometry, compute_cell_geometry
from lstm_diagrams.diagram.cell_painter import PANEL_MARGIN, list_visible_annotations, paint_cell
from lstm_diagrams.diagram.cell_panel import CellPanel, compute_emphasis, get_max_norm, list_legend_keys
from lstm_diagrams.diagram.diagram import iterate_diagrams
from lstm_diagrams.diagram.step_values import StepValues, read_values
from lstm_diagrams.diagram.thumbnail import compute_thumbnail_geometry
from lstm_diagrams.diagram.token_row import draw_step_caption
from lstm_diagrams.diagram.wire_painter import ChainPosition
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.grid import format_input_terminal, format_state_terminal
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Shape
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_OVERLAY_OPACITY = 0.55


def _is_collapsed(formatter: SignalFormatter) -> bool:
    return formatter.context.view.collapse_outer or "collapse_outer_cells" in formatter.context.reductions


def _find_callout_index(formatter: SignalFormatter, count: int, step_values: Sequence[StepValues]) -> int:
    """Return the index of the cell that receives the callouts: the selected step's cell, or else the middle cell."""
    trace = formatter.subject.trace
    if trace is None or _is_collapsed(formatter):
        return count // 2
    from lstm_diagrams.runtime.validation import resolve_index

    step = resolve_index(formatter.subject.selection.step, trace.steps, "step")
    return [values.step for values in step_values].index(step)


def read_chain_values(formatter: SignalFormatter, count: int) -> list[StepValues]:
    """Read the values of `count` steps in evaluation order.

    Where the input is long enough, the selected step is the last, or the middle one of a collapsed chain.
    """
    subject = formatter.subject
    if subject.trace is None:
        return []
    from lstm_diagrams.runtime.validation import resolve_index

    step_count = subject.trace.steps
    if count > step_count:
        hint = f"use {format_option('unroll', step_count)}" if step_count > 1 else f"omit {format_option('unroll')}"
        cause = f"the input has only {step_count} {'step' if step_count == 1 else 'steps'}"
        raise Error(f"{format_option('unroll', count)}: {cause}. Provide a longer input, or {hint}.", "unroll")
    step = resolve_index(subject.selection.step, step_count, "step")
    index = count // 2 if _is_collapsed(formatter) else count - 1
    first = min(max(0, step - (count - 1 - index if subject.is_backward else index)), step_count - count)
    return read_values(subject, range(first, first + count)[:: -1 if subject.is_backward else 1])


def _find_content_left(geometry: CellGeometry) -> float:
    """Return the smallest x of a cell's content, excluding the terminals of its previous states."""
    layout = geometry.layout
    edges = [layout.body[0], *(layout.points[s][0] + node.bounds.core[0] for s, node in geometry.node_shapes.items())]
    for wire in layout.wires:
        is_entering = wire.path.source == format_input_terminal(wire.path.signal)
        edges += [x - 0.75 for x, _ in (wire.points[1:] if is_entering else wire.points)]
    for annotation in list_visible_annotations(geometry, ChainPosition(0)):
        edges.append(layout.labels[annotation.request.name].box[0])
    return min(edges) - 0.25


def _draw_overlay(geometry: CellGeometry) -> Group:
    """Draw the translucent rectangle that fades the inside of a collapsed cell, in the coordinates of its block."""
    (left, top, right, bottom), (x, y, _, _) = geometry.layout.body, geometry.layout.bounds
    overlay = Rect(
        left + 0.03,
        top + 0.03,
        right - left - 0.06,
        bottom - top - 0.06,
        Paint(geometry.formatter.context.theme.body),
        0.87,
    )
    return Group("collapsed", [overlay], x=PANEL_MARGIN - x, y=PANEL_MARGIN - y, opacity=_OVERLAY_OPACITY)


def _draw_collapsed_chain(geometry: CellGeometry, count: int, paint: Callable[[CellGeometry, int], Block]) -> Block:
    """Join `count` cells at their state terminals. All but the middle one are collapsed."""
    before, after = compute_thumbnail_geometry(geometry, "left"), compute_thumbnail_geometry(geometry, "right")
    geometries = [*[before] * (count // 2), geometry, *[after] * ((count - 1) // 2)]
    state, top = geometry.cell.states[0], min(other.layout.bounds[1] for other in geometries)
    entry, exit_terminal = format_input_terminal(get_delayed_name(state)), format_state_terminal(state)
    shapes: list[Shape] = []
    joint_x = geometries[0].layout.points[entry][0] - geometries[0].layout.bounds[0]
    width = height = 0.0
    for index, cell_geometry in enumerate(geometries):
        layout, block = cell_geometry.layout, paint(cell_geometry, index)
        x, y = joint_x - layout.points[entry][0] + layout.bounds[0], layout.bounds[1] - top
        overlays = [] if cell_geometry is geometry else [_draw_overlay(cell_geometry)]
        shapes.append(Group("", [*block.shapes, *overlays], x=x, y=y))
        joint_x += layout.points[exit_terminal][0] - layout.points[entry][0]
        width, height = max(width, x + block.width), max(height, y + block.height)
    return Block(width, height, shapes)


def _add_step_captions(formatter: SignalFormatter, chain: Block, step_values: Sequence[StepValues]) -> Block:
    """Add each cell's token and step number under `chain`, aligned with the left edge of the cell's body."""
    trace = formatter.subject.trace
    if trace is None:
        return chain
    starts = [placed.to_page(body[:2])[0] for placed in iterate_diagrams(chain.shapes) if (body := placed.diagram.body)]
    shapes, height = list(chain.shapes), chain.height
    for index, (values, start, end) in enumerate(zip(step_values, starts, [*starts[1:], chain.width], strict=True)):
        is_current, width = index == len(starts) // 2, end - start - 0.4
        caption = draw_step_caption(formatter.context, trace.tokens or (), values.step, is_current, width)
        shapes.append(Group("step-caption", caption.shapes, x=start, y=chain.height + 0.1))
        height = max(height, chain.height + 0.1 + caption.height)
    return Block(chain.width, height, shapes)


def draw_chain(formatter: SignalFormatter, style: str, count: int, step_values: Sequence[StepValues]) -> CellPanel:
    """Draw `count` cells side by side, with their rails aligned and the callouts on one of them."""
    panel, context = _draw_cells(formatter, style, count, step_values), formatter.context
    if context.view.callout:
        from lstm_diagrams.diagram.callouts import add_callouts

        index = _find_callout_index(formatter, count, step_values)
        result = add_callouts(formatter, panel.block, context.available_width, diagram_index=index)
        panel = panel._replace(**result._asdict())
    if _is_collapsed(formatter):
        panel = panel._replace(block=_add_step_captions(formatter, panel.block, step_values))
    return panel


def _draw_cells(formatter: SignalFormatter, style: str, count: int, step_values: Sequence[StepValues]) -> CellPanel:
    cell = formatter.cell
    if not cell.states:
        cause = f"{cell.name} has no recurrent state to unroll"
        raise Error(f"{format_option('unroll')}: {cause}. Omit the option.", "unroll")
    direction = -1 if formatter.subject.is_backward else 1
    offsets = [direction * (index - count // 2) for index in range(count)]
    times: list[TimeIndex] = [values.step for values in step_values] or [
        f"t{offset:+}" if offset else "t" for offset in offsets
    ]
    geometry = compute_cell_geometry(formatter, style, step_values[0] if step_values else None, times, unrolled=True)
    points, start = geometry.layout.points, _find_content_left(geometry)
    for state in cell.states:
        entry_y, exit_y = (
            points[format_input_terminal(get_delayed_name(state))][1],
            points[format_state_terminal(state)][1],
        )
        if abs(entry_y - exit_y) > 1e-6:
            cause = f"in a chain, {state} must have its input and output terminals at the same height"
            raise Error(f"{formatter.context.view.layout}: {cause}.", "layout")
    max_norm = max((get_max_norm(formatter, values) for values in step_values), default=0.0)

    def paint(cell_geometry: CellGeometry, index: int, position: ChainPosition = ChainPosition()) -> Block:
        values = step_values[index] if step_values else None
        return paint_cell(cell_geometry, values, compute_emphasis(formatter, values, max_norm), times[index], position)

    if _is_collapsed(formatter):
        legend_keys = list_legend_keys(formatter, paint(geometry, 0), geometry)
        return CellPanel(_draw_collapsed_chain(geometry, count, paint), legend_keys, geometry)
    pitch = points[format_state_terminal(cell.states[0])][0] - start
    positions = (ChainPosition(start if index else None, has_successor=index < count - 1) for index in range(count))
    blocks = [paint(geometry, index, position) for index, position in enumerate(positions)]
    shapes = [block.move_to(index * pitch, 0) for index, block in enumerate(blocks)]
    chain = Block(blocks[-1].width + (count - 1) * pitch, blocks[-1].height, shapes)
    return CellPanel(chain, list_legend_keys(formatter, blocks[-1], geometry), geometry)
