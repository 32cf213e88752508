"""Route a placement's nets on a grid, with few bends and crossings, on free tracks between its columns and rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.layout.grid import (
    GridPlacement,
    GridVector,
)
from lstm_diagrams.layout.routing.attempt import Branch, Connection, RoutingAttempt

_PITCHES = (6, 8, 11, 16, 24, 36)  # grid units between adjacent node columns, tried in order
_MAX_NODES_FOR_RETRY = 60  # limits the time spent on a second attempt
_MAX_REROUTE_COUNT = 8


class Routes(NamedTuple):
    points: Mapping[str, GridVector]  # the grid position of each node
    body: tuple[int, int, int, int]
    branches: tuple[Branch, ...]
    crossings: frozenset[GridVector]
    stubs: Mapping[str, GridVector]  # from which side x reaches each layer that has a stub
    boxes: Mapping[str, tuple[tuple[int, int, int, int], tuple[int, int]]]  # bounds and title rows on the grid
    pitch: int  # grid units between adjacent node columns
    priorities: tuple[int, ...]  # the indices of the connections that were routed first


def _route_with_refinement(placement: GridPlacement, prioritised: list[Connection]) -> RoutingAttempt:
    """Route all nets. After a failure, retry on a finer grid with the failed connection first."""
    point_count = 0
    failed_connections: list[Connection] = []
    for pitch in _PITCHES:
        router = RoutingAttempt(placement, pitch)
        point_count += router.maze.width * router.maze.height
        if point_count > limits.GRID_POINTS:
            raise Error(
                f"Routing exceeds the limit of {limits.GRID_POINTS:,} grid points. "
                f"Draw this cell with {format_option('style', 'graph')}."
            )
        if (failed := router.route_all(failed_connections, prioritised)) is None:
            return router
        failed_connections.append(failed)
    raise Error(
        f"Cannot route the wire of {failed_connections[-1][0].signal} at any grid pitch. "
        f"Draw this cell with {format_option('style', 'graph')}."
    )


def _select_cheaper_attempt(router: RoutingAttempt, prioritised: list[Connection]) -> RoutingAttempt:
    """Route again with `prioritised` first, and return the cheaper of that attempt and `router`."""
    with suppress(Error):  # keep the first attempt
        return min(router, _route_with_refinement(router.placement, prioritised), key=lambda attempt: attempt.cost)
    return router


def _rip_up_and_reroute(router: RoutingAttempt) -> RoutingAttempt:
    """Reroute with each of the costliest connections first, and keep each result that lowers the cost."""
    tried: set[Connection] = set()
    while len(tried) < _MAX_REROUTE_COUNT and (candidates := [c for c in router.detour_costs if c not in tried]):
        tried.add(connection := max(candidates, key=router.detour_costs.__getitem__))
        router = _select_cheaper_attempt(router, [connection, *router.prioritised])
    return router


def route_nets(placement: GridPlacement, priorities: Sequence[int] | None = None) -> Routes:
    """Route every net. If some paths are indirect, retry with those first and keep the cheaper result.

    The `priorities` of an earlier result reproduce it without the retries.
    """
    connections = [(net, target) for net in placement.nets for target in net.targets]
    if (wire_count := len(connections)) > limits.WIRES:
        raise Error(
            f"The cell has {wire_count} wires in this style, more than the limit of {limits.WIRES}. "
            f"Draw this cell with {format_option('style', 'graph')}."
        )
    router = _route_with_refinement(placement, [connections[index] for index in priorities or ()])
    if priorities is None and router.indirect_connections and len(placement.nodes) <= _MAX_NODES_FOR_RETRY:
        router = _select_cheaper_attempt(router, router.indirect_connections)
    if priorities is None and not placement.is_rule_based:
        router = _rip_up_and_reroute(router)
    return Routes(
        router.points,
        router.body,
        tuple(router.branches),
        frozenset(router.crossings),
        router.stubs,
        router.boxes,
        router.pitch,
        tuple(map(connections.index, router.prioritised)),
    )
