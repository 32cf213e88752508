"""Group a cell's equations into the stages of a walkthrough."""

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.memory_structure import find_memory_structures
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles, has_hidden_state

_STAGE_ORDER = ("reset", "update_gate", "forget", "input", "update", "output", "output_layer")
_STAGES_BY_ROLE = {
    "update": "update_gate",
    "decay": "forget",
    **dict.fromkeys(("candidate", "key", "value", "write_strength"), "input"),
    "memory": "update",
    **dict.fromkeys(("hidden", "query"), "output"),
}


def _assign_stage_indices(cell: Cell) -> dict[str, int]:
    """Map each named signal of `cell` to a `_STAGE_ORDER` index. Without a role, use its earliest consumer's stage."""
    roles, indices = find_roles(cell), dict[str, int]()
    named = [signal for signal, node in cell.nodes.items() if node.is_named]
    for signal in reversed(named):
        role = "memory" if signal in roles.memories else roles.get_role(signal) or ""
        kind = _STAGES_BY_ROLE.get(role, role)
        if kind in _STAGE_ORDER:
            indices[signal] = _STAGE_ORDER.index(kind)
        elif consumer_indices := [indices[other] for other in indices if signal in cell.ancestors[other]]:
            indices[signal] = min(consumer_indices)
        else:
            is_internal_state = signal in cell.states and signal != cell.output
            indices[signal] = _STAGE_ORDER.index("update" if is_internal_state else "output_layer")
    for signal in named:  # no signal precedes its ancestors
        indices[signal] = max(
            [indices[signal], *(indices[other] for other in cell.ancestors[signal] if other in indices)]
        )
    return indices


def _select_stage_kind(cell: Cell, default_kind: str, signals: tuple[str, ...]) -> str:
    """Return the stage kind for `signals`: `default_kind`, or a more specific kind if their roles require it."""
    roles = find_roles(cell)
    present_roles = set(map(roles.get_role, signals))
    has_gate = not roles.gates.keys().isdisjoint(signals)
    is_hidden_state = has_hidden_state(cell)
    match default_kind:
        case "forget" if "forget" not in present_roles:
            return "decay"
        case "input" if present_roles & {"key", "value"}:
            return "key"
        case "input" if not has_gate:
            return "candidate" if "candidate" in present_roles else "content"
        case "input" if "candidate" not in roles.signal_roles.values():
            return "input_gate"
        case "update" if any(_is_outer_product_written(cell, signal) for signal in signals):
            return "write"
        case "update" if roles.hidden in signals and "candidate" in roles.signal_roles.values():
            return "blend"
        case "output" if "query" in present_roles:
            return "read"
        case "output" if has_gate and roles.memories:
            return "output" if is_hidden_state else "gated_output"
        case "output":
            return "hidden" if is_hidden_state else "result"
        case "output_layer" if not any(cell.nodes[signal].terms for signal in signals):
            return "result"
    return default_kind


def _is_outer_product_written(cell: Cell, signal: str) -> bool:
    structure = find_memory_structures(cell).get(signal)
    return structure is not None and any(cell.nodes[node].op == Op.OUTER for node in structure.write_nodes)


def group_stages(cell: Cell) -> list[tuple[str, tuple[str, ...]]]:
    """List the kind and the signals of each stage, in dependency order."""
    indices, stages = _assign_stage_indices(cell), []
    for index in sorted(set(indices.values())):
        signals = tuple(signal for signal in cell.equations if indices[signal] == index)
        stages.append((_select_stage_kind(cell, _STAGE_ORDER[index], signals), signals))
    return stages
