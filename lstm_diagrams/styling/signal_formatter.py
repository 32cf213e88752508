"""Derive each signal's colours, symbol and name from its role."""

from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.factors import is_exponential
from lstm_diagrams.ir.memory_structure import is_memory_read
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.styling.hue_assignment import assign_hues
from lstm_diagrams.styling.notation import Notation, TimeIndex
from lstm_diagrams.styling.render_context import RenderContext, Spans
from lstm_diagrams.styling.signal_names import SignalName, infer_signal_name, is_cell_state, merge_display_names
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Span, parse_markup


class SignalFormatter:
    """Formats the signals of one cell. With the option anonymous, all text is empty and all signals have one hue."""

    def __init__(self, context: RenderContext, subject: Subject, chain: bool = False) -> None:
        appearance, self.subject = context.appearance, subject
        self.context, self.cell, self.roles, self.is_anonymous = (
            context,
            subject.cell,
            find_roles(subject.cell),
            appearance.anonymous,
        )
        labels = ({} if appearance.notation else subject.labels) | dict(appearance.label)
        self.notation = Notation(
            self.cell,
            appearance.notation,
            labels,
            backward=subject.is_backward,
            chain=chain,
            step_base=context.appearance.step_base,
            product_symbol=appearance.product_symbol,
        )
        self._display_names = merge_display_names(self.cell, appearance.display_name)
        declared_roles = tuple((signal, name.role) for signal, name in self._display_names.items() if name.role)
        self._hues = {} if self.is_anonymous else assign_hues(self.cell, declared_roles)

    def get_colours(self, signal: str) -> SignalColours:
        """Return the colours of the wire of `signal`."""
        return self.context.theme.hues[self._hues.get(signal, "bus")]

    def get_node_colours(self, signal: str) -> SignalColours:
        """Return the node colours of `signal`.

        A ⊗ uses its gate's colours; a layer computing h may use the candidate's.
        """
        node = self.cell.nodes[signal]
        gates = [source for source in node.inputs if source in self.roles.factors]
        if node.op == Op.MULTIPLY and gates and signal not in self.roles.factors:
            return self.get_colours(sort_by_rank(self.cell, gates)[-1])
        if node.op == Op.MATVEC and is_memory_read(self.cell, signal):
            return self.get_colours(str(node.operands[0]))
        if node.op == Op.LAYER and self._hues.get(signal) == "hidden" and "candidate" not in self._hues.values():
            return self.context.theme.hues["candidate"]
        return self.get_colours(signal)

    def is_memory(self, signal: str) -> bool:
        """Return whether `signal` is a memory or its previous value."""
        return self.cell.get_undelayed_name(signal) in self.roles.memories

    def format_message(self, key: str, colour: str | None = None) -> Spans:
        """Format the message `key`, or return () if the figure is anonymous."""
        return () if self.is_anonymous else self.context.format_message(key, colour)

    def colour_terms(self, spans: Spans) -> Spans:
        """Colour each term of a formula by its signal."""
        ink = self.context.theme.ink
        return tuple(
            Span(s.text, self.get_colours(s.tag).text if s.tag in self._hues else ink, s.kind, s.tag) for s in spans
        )

    def format_symbol(self, signal: str, time: TimeIndex = "t") -> Spans:
        """Format `signal` as a wire label, with narrow spacing. A long expression has no label."""
        spans = () if self.is_anonymous else self.notation.format_short_symbol(signal, time)
        tight = {" \\otimes ": "{\\otimes}", " \\odot ": "{\\odot}", " \\circ ": "{\\circ}"}
        return self.colour_terms(tuple(span._replace(text=tight.get(span.text, span.text)) for span in spans))

    def get_role_key(self, signal: str) -> str | None:
        """Return the message key for the name of `signal`, or None if it is unnamed or its name is literal text."""
        return self._get_name(signal).key or None

    def format_role_name(self, signal: str, bold: bool = False) -> Spans:
        """Format the name of `signal` in its colour, or return () if it has none."""
        return self._format_name(self._get_name(signal), self.get_colours(signal).text, bold)

    def format_layer_name(self, signal: str) -> Spans:
        """Format the title of the layer `signal`, which is the name of the signal that it computes."""
        return self._format_name(self._get_layer_name(signal), self.get_node_colours(signal).text, True)

    def format_edge_name(self, signal: str) -> Spans:
        """Format the name of the internal signal or constant `signal`, unless its layer's title already shows it."""
        name, nodes = self._get_name(signal), self.cell.nodes
        if nodes[signal].is_source or signal in (*self.cell.states, *self.cell.results):
            return ()
        layers = (source for source in (signal, *self.cell.ancestors[signal]) if nodes[source].op == Op.LAYER)
        if name.key == "hidden_state" or any(self._get_layer_name(layer) == name for layer in layers):
            return ()
        return self.format_role_name(signal, bold=True)

    def format_state_name(self, signal: str) -> Spans:
        """Format the name of the state `signal` for its terminal. The name is coloured only for a memory."""
        name = self._get_name(signal)
        if name.key in ("input", "output"):
            return ()
        return self._format_name(name, self.get_colours(signal).text if self.is_memory(signal) else None)

    def format_terminal_name(self, signal: str) -> Spans:
        """Format the terminal name of `signal`: its display name, or else the message "input" or "output".

        A computed state always gets the message, because its state terminal shows the display name.
        """
        if signal in self._display_names and (signal in self.cell.inputs or signal not in self.cell.states):
            return self._format_name(self._get_name(signal), None)
        return self.format_message("input" if signal in self.cell.inputs else "output")

    def format_memory_name(self, memory: str) -> Spans:
        """Format the title of the lane or ring of `memory`, if it is a matrix or like an LSTM's c."""
        is_matrix = memory in self.roles.matrix_memories
        if self.is_anonymous or not (is_matrix or is_cell_state(self.cell, memory)):
            return ()
        key = "matrix_memory" if is_matrix else "memory_cell"
        return self.context.format_message(key, self.get_colours(memory).text, True)

    def format_block_name(self, block: str) -> Spans:
        """Format the display name of `block`, or else its identifier."""
        name = self._display_names.get(block, SignalName(text=block))
        return () if self.is_anonymous else self._format_name(name, self.context.theme.muted, True)

    def _get_name(self, signal: str) -> SignalName:
        if self.is_anonymous:
            return SignalName()
        while signal not in self._display_names and self.cell.nodes[signal].state:
            signal = self.cell.nodes[signal].state
        return self._display_names.get(signal) or infer_signal_name(self.cell, signal)

    def _get_layer_name(self, layer: str) -> SignalName:
        signal = layer if layer in self._display_names else self.roles.layer_owners.get(layer, layer)
        name, node = self._get_name(signal), self.cell.nodes[layer]
        if signal != layer and signal in self.roles.gates and (not node.function or is_exponential(self.cell, signal)):
            return SignalName()  # `layer` is the gate's pre-activation, so the name goes beside the gate's wire
        if signal in self._display_names:
            return name
        if name.key == "hidden_state":
            is_projection = not node.function and len(node.inputs) == 1 and bool(self.roles.memories)
            return SignalName("projection" if is_projection else "hidden_layer")
        if name.key == "output":
            return SignalName("output_layer")
        return SignalName() if signal in self.roles.memories else name

    def _format_name(self, name: SignalName, colour: str | None, bold: bool = False) -> Spans:
        if name.key:
            return self.context.format_message(name.key, colour, bold)
        return tuple(parse_markup(name.text, colour or self.context.theme.muted, bold)) if name.text else ()
