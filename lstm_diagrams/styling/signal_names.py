"""Select the words for each signal: the author's display name, or else the name of the role that the graph proves."""

from collections.abc import Mapping
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.equations.parser import normalise_text
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.roles import (
    find_main_memory,
    find_memory_gates,
    find_roles,
    has_candidate_input,
    has_hidden_state,
)
from lstm_diagrams.styling.translations import load_message_catalogue

_MESSAGE_KEYS_BY_ROLE = {
    **{role: f"{role}_gate" for role in ("forget", "input", "output", "update", "reset")},
    **{role: role for role in ("gate", "candidate", "decay", "key", "value", "query", "normaliser", "stabiliser")},
    "write_strength": "write_strength",
    "step_size": "step_size",
}
# A display name that equals the English message of one of these keys, or of a role's, is translated.
_TERM_KEYS = (
    *("state", "cell_state", "hidden_state", "normaliser_state", "stabiliser_state", "decayed_state"),
    *("attention_memory", "normaliser_memory", "numerator", "denominator", "cell_input", "cell_output"),
    *("recurrence_gate", "receptance", "token_shift", "time_decay", "bonus", "skip", "prediction_error"),
)


class SignalName(NamedTuple):
    """A translated message or literal text. Both are empty for a signal that has no name."""

    key: str = ""
    text: str = ""
    role: str = ""  # selects the hue


def merge_display_names(cell: Cell, overrides: Mapping[str, object]) -> dict[str, SignalName]:
    """Parse the display names of `cell`, with `overrides`, the value of the option display_name, applied."""
    texts = dict(cell.display_names)
    for name, text in overrides.items():
        identifier = find_display_name_target(cell, name)
        if identifier is None or not isinstance(text, str):
            hint = suggest_name(name, (*cell.inputs, *cell.equations, *cell.block_definitions))
            cause = f"{cell.name} has no signal or block '{name}'. {hint}"
            message = f"the name of {name} must be a string." if identifier else cause
            raise Error(f"{format_option('display_name')}: {message}", "display_name")
        texts[identifier] = text
    return {name: _parse_display_name(text) for name, text in texts.items()}


def find_display_name_target(cell: Cell, name: str) -> str | None:
    """Return the signal or block of `cell` that `name` refers to, ignoring spaces."""
    identifiers = {target.replace(" ", ""): target for target in (*cell.block_definitions, *cell.nodes)}
    return identifiers.get("".join(normalise_text(name).split()).removesuffix("[t]"))


def _parse_display_name(text: str) -> SignalName:
    if text in _MESSAGE_KEYS_BY_ROLE:
        return SignalName(_MESSAGE_KEYS_BY_ROLE[text], role=text)
    english = load_message_catalogue().messages
    for role, key in (*_MESSAGE_KEYS_BY_ROLE.items(), *(("", key) for key in _TERM_KEYS)):
        if english[key] == text:
            return SignalName(key, role=role)
    return SignalName(text=text.strip())


def infer_signal_name(cell: Cell, signal: str) -> SignalName:
    """Return the name of `signal` inferred from the graph structure of `cell`."""
    roles = find_roles(cell)
    role = roles.get_role(signal)
    if role in _MESSAGE_KEYS_BY_ROLE:
        return SignalName(_MESSAGE_KEYS_BY_ROLE[role], role=role)
    if (role == "hidden" and has_hidden_state(cell)) or (role == "memory" and _is_sole_recurrent_state(cell, signal)):
        return SignalName("hidden_state")
    if role == "memory":
        return SignalName("cell_state" if is_cell_state(cell, signal) else "state")
    if signal == "x":
        return SignalName("input")
    return SignalName("output" if signal in cell.results else "")


def _is_sole_recurrent_state(cell: Cell, state: str) -> bool:
    """Return whether `state` is the only computed state, and a weight matrix multiplies its previous value."""
    if any(other != state and not cell.nodes[other].is_source for other in cell.states):
        return False
    previous = get_delayed_name(state)
    terms = (term for consumer in cell.consumers[previous] for term in cell.nodes[consumer].terms)
    return any(term.kind == "matrix" and previous in term.sources for term in terms)


def is_cell_state(cell: Cell, memory: str) -> bool:
    """Return whether `memory` is an LSTM-like c: a gated vector other than h, and the only one with a candidate."""
    roles = find_roles(cell)
    if memory != find_main_memory(cell) or memory == roles.hidden or memory in roles.matrix_memories:
        return False
    if _is_sole_recurrent_state(cell, memory):
        return False
    if any(has_candidate_input(cell, other) for other in roles.memories.keys() - {memory, roles.hidden}):
        return False
    gates = find_memory_gates(cell, memory)
    if roles.hidden in roles.memories and "output" not in gates:  # two coupled states, as in LEM
        return False
    return "forget" in gates or (bool(gates) and roles.hidden in cell.states)
