"""--overview: collapse all of a cell but its simple RNN, and on request its gates, into one memory box."""

from functools import lru_cache

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.diagram.emphasis import Emphasis, Subgraph, select_focus, select_subgraph
from lstm_diagrams.diagram.step_values import StepValues, append_value
from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.collapse import collapse_subgraphs
from lstm_diagrams.ir.gate_roles import GATE_ROLES
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.layout.placement.overview import OverviewParts
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import to_plain_text


def _create_overview_error(cause: str) -> Error:
    option = format_option("overview", True)
    return Error(f"{option}: {cause}. Omit {option} to draw the whole cell.", "overview")


@lru_cache(maxsize=64)
def find_gate_layers(cell: Cell) -> dict[str, str]:
    """Map each gate's layer to its gate: the layer itself, or else the nearest gate computed from it."""
    roles, gates = find_roles(cell), {}
    rnn_inputs = {"x", get_delayed_name(roles.hidden or cell.output)}
    for layer in sort_by_rank(cell, cell.nodes):
        node = cell.nodes[layer]
        is_gate_layer = layer in roles.gates or not rnn_inputs.isdisjoint(node.inputs)
        if node.op == Op.LAYER and is_gate_layer and layer not in (*roles.candidates, roles.hidden):
            queue = [layer]
            for signal in queue:
                queue += [consumer for consumer in cell.consumers[signal] if consumer not in (*queue, *cell.states)]
            if gate := next((signal for signal in queue if signal in roles.gates), None):
                gates[layer] = gate
    return dict(sorted(gates.items(), key=lambda item: GATE_ROLES.index(roles.gates[item[1]])))


def _is_simple_rnn(cell: Cell, layer: str) -> bool:
    return {"x", get_delayed_name(find_roles(cell).hidden or cell.output)}.issubset(cell.nodes[layer].inputs)


def find_overview_parts(formatter: SignalFormatter) -> OverviewParts:
    """Return the parts of the overview. Gate layers are excluded from the collapsed box if `focus` includes a gate."""
    cell, roles = formatter.cell, formatter.roles
    hidden = roles.hidden or cell.output
    if not set(roles.memories) - {hidden}:
        raise _create_overview_error(f"{cell.name} has no memory cell apart from its output {hidden}")
    candidates = [layer for layer in roles.candidates if cell.nodes[layer].op == Op.LAYER and layer != hidden]
    if not candidates:
        raise _create_overview_error(f"{cell.name} has no candidate layer that feeds its memory cell")
    candidate = max(candidates, key=lambda layer: _is_simple_rnn(cell, layer))
    gates, focus = find_gate_layers(cell), select_focus(cell, formatter.context.view.focus)
    if focus is None or focus.nodes.isdisjoint((*gates, *roles.gates)):
        gates = {}
    upstream = {*cell.states, candidate, *gates}
    upstream.update(*(cell.ancestors[signal] for signal in tuple(upstream)))
    output_nodes = tuple(s for s in cell.nodes if hidden in cell.ancestors[s] and s not in upstream)
    members = {s for s, node in cell.nodes.items() if not node.is_source} - {candidate, *gates, *output_nodes}
    states = sort_by_rank(cell, members.intersection(cell.states) - {hidden})
    states.sort(key=lambda state: state not in roles.memories)
    gate_roles = {layer: roles.gates[gate] for layer, gate in gates.items()}
    # "With its gates" stands for the edges by which a gate inside the box reads what the candidate reads.
    shared_inputs = [source for source in cell.nodes[candidate].inputs if cell.nodes[source].is_source]
    omitted_edges = {(source, layer) for source in shared_inputs for layer in members & {*find_gate_layers(cell)}}
    graph = collapse_subgraphs(cell, {hidden: members}, omitted_edges)
    return OverviewParts(graph, hidden, tuple(states), candidate, gate_roles, output_nodes)


class OverviewFormatter(SignalFormatter):
    """Names the candidate layer "simple RNN", and each gate layer after the gate computed from it."""

    def __init__(self, formatter: SignalFormatter, style: str) -> None:
        vars(self).update(vars(formatter))
        self.style = style
        self.parts = find_overview_parts(formatter)
        self.box = self.parts.graph.collapsed_nodes[self.parts.box_name]
        self.gates = {layer: find_gate_layers(self.cell)[layer] for layer in self.parts.gate_roles}
        self.has_simple_rnn = _is_simple_rnn(self.cell, self.parts.candidate)

    @property
    def box_attributes(self) -> dict[str, str]:
        """The additional SVG attributes of the box. `data-holds` lists its outputs other than the hidden signal."""
        outputs = dict.fromkeys((*self.parts.box_states, *self.box.outputs))
        return {
            "data-op": "memory",
            "data-holds": "; ".join(signal for signal in outputs if signal != self.parts.box_name),
        }

    def get_colours(self, signal: str) -> SignalColours:
        return super().get_colours(self.gates.get(signal, signal))

    def format_layer_name(self, signal: str) -> Spans:
        if signal == self.parts.candidate and self.has_simple_rnn and not self.is_anonymous:
            return self.context.format_message("overview_rnn", self.get_node_colours(signal).text, True)
        return super().format_layer_name(self.gates.get(signal, signal))

    def format_edge_name(self, signal: str) -> Spans:
        is_between_gates = self.style == "olah" and bool(self.gates)
        is_named = signal == self.parts.candidate and self.has_simple_rnn and not is_between_gates
        return self.format_message("candidate") if is_named else super().format_edge_name(signal)

    def collapse_emphasis(self, emphasis: Emphasis) -> Emphasis:
        """Map `emphasis` onto the overview.

        The box and its states are highlighted if any member is in focus. Nothing is faded if all gates are in focus.
        """
        focus, cell, box = emphasis.highlighted, self.cell, self.box
        if focus is None or (self.gates and focus.nodes.issuperset(self.gates.values())):
            return emphasis._replace(highlighted=None)
        if focus.nodes.isdisjoint(box.members):
            return emphasis
        box_signals = {*box.members, *map(get_delayed_name, self.parts.box_states)}
        edges = {edge for edge in select_subgraph(cell, box.members).edges if edge[0] in box_signals}
        return emphasis._replace(highlighted=Subgraph(focus.nodes | box.members, focus.edges | edges))


def list_overview_signals(formatter: SignalFormatter) -> list[str]:
    """List the signals whose values an overview shows."""
    return list(find_overview_parts(formatter).graph.consumers)


def format_overview_alt_text(formatter: SignalFormatter, style: str, values: StepValues | None) -> str:
    """Return the alt text of an overview."""
    messages, overview = formatter.context.messages, OverviewFormatter(formatter, style)
    parts = overview.parts

    def format_symbol(signal: str) -> str:
        return append_value(to_plain_text(formatter.format_symbol(signal)), signal, values)

    def format_equation(signal: str) -> str:
        if not formatter.cell.nodes[signal].is_named:
            return format_symbol(signal)
        return append_value(
            " = ".join(to_plain_text(side) for side in formatter.notation.format_equation(signal)), signal, values
        )

    summary = messages(
        "alt_overview" if overview.has_simple_rnn else "alt_overview_plain",
        name=formatter.cell.name,
        style=messages(f"style_{style}"),
        equation=format_equation(parts.candidate),
        memory="; ".join(map(format_symbol, parts.box_states)),
        result=format_symbol(parts.box_name),
    )
    sentences = [summary]
    if overview.gates:
        gates = (
            f"{to_plain_text(formatter.format_role_name(gate))} {format_equation(layer)}"
            for layer, gate in overview.gates.items()
        )
        sentences.append(messages("alt_overview_gates", gates="; ".join(gates)))
    if parts.output_nodes:
        sentences.append(messages("alt_overview_after", equations="; ".join(map(format_equation, parts.output_nodes))))
    return messages("space").join(sentences)
