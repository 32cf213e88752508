"""Arrange each memory's path on a ring: its nodes, and the taps at which other nodes read from it."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.grid import DOWN, LEFT, RIGHT, GridVector, RingStop, format_ring_tap
from lstm_diagrams.layout.placement.olah_structure import find_rails

# In the direction of flow, from the delay at the top. A ⊕ that adds the new content belongs at the bottom.
_SLOT_COSTS: dict[GridVector, int] = {(-1, -1): 3, LEFT: 0, (-1, 1): 4, DOWN: 1, (1, 1): 5, RIGHT: 3}
_OFF_BOTTOM_COST, _CORNER_NODE_COST, _MISSING_LABEL_COST = 6, 3, 20


class _Request(NamedTuple):
    name: str
    signal: str
    wire_count: int


def _list_requests(cell: CollapsedCell, memory: str, path: tuple[str, ...]) -> list[_Request]:
    """List the nodes and taps of the ring of `memory`, in the direction of flow."""
    previous, requests = get_delayed_name(memory), list[_Request]()
    for source, signal in zip((previous, *path), path, strict=False):
        consumers = set(cell.consumers[source]) - {signal}
        # Layers read the previous value from the wire of the new one, as they read h[t-1].
        is_feedback = source == previous and (memory == cell.output or all(cell.nodes[c].terms for c in consumers))
        if (consumers or source in (*cell.states, *cell.results)) and (cell.nodes[memory].rank == 2 or not is_feedback):
            requests.append(_Request(format_ring_tap(source), source, 1))
        requests.append(_Request(signal, signal, max(1, len(cell.nodes[signal].inputs) - 1)))
    return requests


def list_label_corners(stops: Sequence[RingStop]) -> dict[str, list[GridVector]]:
    """Map each untapped signal of the ring `stops` to the free corners available for its label, if it has any."""
    memory, nodes = stops[-1].name, [stop for stop in stops if not stop.is_tap]
    used_ports = {port for stop in stops for port in stop.ports}
    corners = {memory: [RIGHT, (1, -1)], get_delayed_name(memory): [(-1, -1)]}
    for stop in nodes[:-1]:
        corners[stop.signal] = {LEFT: [(-1, 1)], DOWN: [(1, 1)]}.get(stop.direction, [])
    tapped_signals = {stop.signal for stop in stops if stop.is_tap}
    return {
        signal: free_corners
        for signal, options in corners.items()
        if signal not in tapped_signals and (free_corners := [corner for corner in options if corner not in used_ports])
    }


def _has_all_labels(stops: Sequence[RingStop]) -> bool:
    """Return whether each signal of the ring `stops` has a free corner or a tap for its label."""
    tap_count = sum(stop.is_tap for stop in stops)
    return len(list_label_corners(stops)) + tap_count == len(stops) - tap_count + 1


def _assign_slots(requests: list[_Request]) -> tuple[RingStop, ...] | None:
    """Return the lowest-cost assignment of ring slots to `requests`, or None if there are too few slots."""
    slots, assignments = list(_SLOT_COSTS), list[tuple[int, tuple[RingStop, ...]]]()
    for indices in combinations(range(len(slots)), sum(request.wire_count for request in requests)):
        stops, remaining = [], list(indices)
        for name, signal, wire_count in requests:
            taken, remaining = remaining[:wire_count], remaining[wire_count:]
            # A node with several wires is on a side, and takes the others from the adjacent corners.
            centres = [i for i in taken if wire_count == 1 or (i % 2 and all(abs(i - j) <= 1 for j in taken))]
            if centres:
                stops.append(RingStop(name, signal, slots[centres[0]], tuple(slots[index] for index in taken)))
        if len(stops) == len(requests):
            cost = sum(_SLOT_COSTS[slots[index]] for index in indices)
            cost += _CORNER_NODE_COST * sum(all(stop.direction) for stop in stops if not stop.is_tap)
            cost += 0 if _has_all_labels(stops) else _MISSING_LABEL_COST
            assignments.append((cost if stops[-1].direction == DOWN else cost + _OFF_BOTTOM_COST, tuple(stops)))
    return min(assignments)[1] if assignments else None


def find_rings(cell: CollapsedCell, has_values: bool) -> dict[str, tuple[RingStop, ...]]:
    """Map each memory whose path fits on a ring to its stops. The last stop is the memory's own node.

    If `has_values`, a ring also needs space for the value label of each of its signals.
    """
    rings = {}
    for memory, path in find_rails(cell).items():
        fits = all(cell.nodes[s].op in (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.MATMUL) for s in path)
        stops = _assign_slots(_list_requests(cell, memory, path)) if memory in cell.roles.memories and fits else None
        if stops and (not has_values or _has_all_labels(stops)):
            rings[memory] = tuple(stop._replace(is_matrix=cell.nodes[memory].rank == 2) for stop in stops)
    return rings
