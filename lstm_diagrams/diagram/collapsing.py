"""Apply --expand to a cell, and map an emphasis and the nodes' shapes to the collapsed result."""

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.diagram.emphasis import Emphasis
from lstm_diagrams.diagram.node_shapes import NodeShapes, draw_collapsed_node, draw_constant, draw_node
from lstm_diagrams.ir.collapsed_cell import CollapsedCell, collapse_cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.grid import GridNode
from lstm_diagrams.styling.signal_formatter import SignalFormatter


def select_collapsed_cell(
    formatter: SignalFormatter, repeats_constants: bool = True, keeps_all_nodes: bool = False
) -> CollapsedCell:
    """Return the graph to draw. Under --show-weights nothing is collapsed, since a box would hide weights."""
    cell, view = formatter.cell, formatter.context.view
    for name in view.expand:
        if name != "all" and name not in cell.block_definitions:
            hint = suggest_name(name, ["all", *cell.block_definitions])
            raise Error(f"{cell.name} has no block {name!r}. {hint}", "expand")
    if keeps_all_nodes or view.show_weights or view.overview:
        return collapse_cell(cell, frozenset(cell.block_definitions), frozenset(cell.nodes), False)
    expanded_blocks = frozenset(cell.block_definitions if "all" in view.expand else view.expand)
    # In a chain, a delay is a wire between two cells, so no block can hold it.
    delays = frozenset(map(get_delayed_name, cell.states if view.unroll else ()))
    return collapse_cell(cell, expanded_blocks, delays, repeats_constants)


def draw_visible_node(formatter: SignalFormatter, cell: CollapsedCell, name: str, grid_node: GridNode) -> NodeShapes:
    """Draw the node `name` of `cell`. Layer boxes are drawn by `draw_layer_box` instead."""
    node = cell.nodes[name]
    members = cell.get_members(name)
    for consumer in cell.consumers[name]:
        if cell.find_gain_chip(consumer) == name:
            return draw_constant(formatter, node.signal, cell.list_gains(consumer))
    if members and node.op not in (Op.LAYER, Op.MATVEC):
        return draw_collapsed_node(formatter, node.signal, members)
    return draw_node(formatter, node, grid_node, members)


def list_member_attributes(cell: CollapsedCell, name: str) -> dict[str, str]:
    """Return the SVG attribute that lists the members of the node `name`, or {} if it is not collapsed."""
    members = cell.get_members(name)
    return {"data-holds": "; ".join(signal for signal in cell.source.nodes if signal in members)} if members else {}


def collapse_emphasis(cell: CollapsedCell, emphasis: Emphasis) -> Emphasis:
    """Map `emphasis` onto the collapsed `cell`.

    A collapsed node and its incoming wires inherit the emphasis of any member.
    """
    subgraphs = []
    for subgraph in (emphasis.highlighted, emphasis.marked):
        if subgraph is not None:
            nodes = {name for name, members in cell.members.items() if not members.isdisjoint(subgraph.nodes)}
            edges = {
                (source, name)
                for name, members in cell.members.items()
                for source, target in subgraph.edges
                if target in members and source not in members
            }
            subgraph = subgraph._replace(nodes=subgraph.nodes | nodes, edges=subgraph.edges | edges)
        subgraphs.append(subgraph)
    return emphasis._replace(highlighted=subgraphs[0], marked=subgraphs[1] or emphasis.marked)
