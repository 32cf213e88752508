"""Split each signal's routing tree at its forks, and find the consumers downstream of each part."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.layout.grid import JOIN, GridVector
from lstm_diagrams.layout.routing.grid_router import Routes


class EdgePath(NamedTuple):
    """A polyline from a node or fork to the next. `source` and `target` are empty at a fork."""

    signal: str
    source: str
    target: str
    points: tuple[GridVector, ...]  # its ends, bends and crossings
    is_delayed: bool
    consumers: frozenset[str] = frozenset()  # the nodes downstream of it


def _insert_split_points(points: tuple[GridVector, ...], split_points: set[GridVector]) -> list[GridVector]:
    """Insert the `split_points` that lie on the polyline `points`, in path order."""
    result = [points[0]]
    for a, b in pairwise(points):
        if a[0] == b[0] or a[1] == b[1]:
            low, high = sorted((a, b))
            between = [p for p in split_points if low < p < high and (a[0] == b[0] or p[1] == a[1])]
            result += sorted(between, reverse=a > b)
        result.append(b)
    return result


def split_edge_paths(routes: Routes, port_consumers: Mapping[str, tuple[str, ...]]) -> tuple[EdgePath, ...]:
    """List the edge paths, each after the path from which it forks."""
    forks = {branch.points[0] for branch in routes.branches if not branch.source}
    split_points, paths = forks | routes.crossings, []
    for signal, source, target, bends, is_delayed in routes.branches:
        points = _insert_split_points(bends, split_points)
        cuts = [0, *(index for index, point in enumerate(points[1:-1], 1) if point in forks), len(points) - 1]
        for start, end in pairwise(cuts):
            ends = source if start == 0 else "", target if end == cuts[-1] else ""
            paths.append(EdgePath(signal, *ends, tuple(points[start : end + 1]), is_delayed))
    successors: dict[tuple[str, GridVector], list[EdgePath]] = {}
    for path in paths:
        successors.setdefault((path.signal, path.points[0]), []).append(path)

    def find_consumers(path: EdgePath) -> frozenset[str]:
        if path.target and path.target != JOIN:
            return frozenset(port_consumers.get(path.target, [path.target]))
        return frozenset().union(
            *map(find_consumers, successors.get((path.target or path.signal, path.points[-1]), ()))
        )

    return tuple(path._replace(consumers=find_consumers(path)) for path in paths)
