"""Search for a better placement where the rule-based one has crossings, detours or empty space."""

from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.layout.grid import GridPlacement, format_output_terminal
from lstm_diagrams.layout.routing.global_router import weigh_bends
from lstm_diagrams.layout.routing.grid_router import Routes, route_nets

if TYPE_CHECKING:
    from lstm_diagrams.layout.search.solution_cache import Solution

_MAX_NODE_COUNT = 60  # a larger cell keeps its rule-based placement
_MAX_DEFECT_COUNTS = {"olah": (2, 1), "paper": (1, 0)}  # crossings and jogs; with no more there is no search
_MOVES_PER_NODE, _MAX_MOVE_COUNT = 220, 5_000  # for each run of the annealer
_CANDIDATE_COUNT = 6  # of its results, which are routed in detail
_MIN_IMPROVEMENT = 0.9  # the ratio of costs below which a searched placement replaces the rule-based one


def _count_bends(placement: GridPlacement, routes: Routes) -> list[int]:
    """Count the bends of each branch. A diagonal counts as two, unless it enters a wide layer from below."""
    counts = []
    for branch in routes.branches:
        diagonals = sum(a[0] != b[0] and a[1] != b[1] for a, b in pairwise(branch.points))
        correction = -diagonals if placement.is_wide_layer(branch.target) else diagonals
        if any(placement.nodes[end].kind in ("ring", "on ring") for end in branch[1:3] if end):
            correction = -diagonals  # a ring's corner ports are diagonal by design
        counts.append(max(0, len(branch.points) - 2 + correction))
    return counts


def _has_defects(placement: GridPlacement, routes: Routes) -> bool:
    """Return whether `routes` have too many crossings or jogs (bends after the first of a wire)."""
    bends = zip(routes.branches, _count_bends(placement, routes), strict=True)
    jog_count = sum(max(0, count - 1) for branch, count in bends if not branch.is_delayed)
    max_crossing_count, max_jog_count = _MAX_DEFECT_COUNTS[placement.style]
    return len(routes.crossings) > max_crossing_count or jog_count > max_jog_count


def _compute_excess_height(placement: GridPlacement) -> int:
    """Return the number of grid lines by which the nodes' height exceeds their width. A ring counts as three."""
    nodes = [node for node in placement.nodes.values() if node.kind not in ("end", "tap")]
    rings = [placement.nodes[memory] for memory in placement.rings]
    width, height = (len({node[axis] for node in nodes}) + 2 * len({ring[axis] for ring in rings}) for axis in (0, 1))
    return max(0, height - width)


def compute_cost(cell: CollapsedCell, placement: GridPlacement, routes: Routes) -> float:
    """Score a routed placement by its bends, crossings, wire length and direction, shape and raised layers."""
    nodes = [node for name, node in placement.nodes.items() if name not in placement.rules.attached_nodes]
    column_count, row_count = len({node.column for node in nodes}), len({node.row for node in nodes})
    cost = 6 * len(routes.crossings) + 0.5 * column_count * row_count + 3 * _compute_excess_height(placement)
    left, _, right, bottom = placement.body
    stub_nodes = (placement.nodes[name] for name in placement.stubs)
    cost += 5 * sum(left < node.column < right and node.row < bottom for node in stub_nodes)
    layer_rows = [node.row for name, node in placement.nodes.items() if placement.is_wide_layer(name)]
    cost += 6 * sum(row < max(layer_rows) for row in layer_rows)
    for branch, bend_count in zip(routes.branches, _count_bends(placement, routes), strict=True):
        length = sum(abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in pairwise(branch.points)) / routes.pitch
        is_matrix = branch.signal in cell.nodes and cell.nodes[branch.signal].rank == 2
        bend_cost = 9 if is_matrix else 1.5 if branch.is_delayed else 3
        cost += bend_cost * weigh_bends(bend_count) + (1 if is_matrix else 0.5) * length
        if placement.rules.has_wide_layers and not cell.is_constant(branch.signal):
            leftward_count = sum(b[0] < a[0] and b[1] == a[1] for a, b in pairwise(branch.points))
            cost += leftward_count * (12 if branch.target == format_output_terminal(branch.signal) else 3)
        elif not placement.rules.has_wide_layers and not (branch.is_delayed or cell.is_constant(branch.signal)):
            cost += 3 * sum(b[1] > a[1] and b[0] == a[0] for a, b in pairwise(branch.points))
    return cost


def _is_plain(cell: CollapsedCell) -> bool:
    """Return whether `cell` has neither a matrix state nor a constant, which the placement rules do not cover."""
    return all(cell.nodes[state].rank != 2 for state in cell.states) and not any(map(cell.is_constant, cell.nodes))


def prepare_placement(cell: CollapsedCell, placement: GridPlacement) -> tuple[GridPlacement, Routes | None]:
    """Return `placement` with its rules derived from `cell`, and its routes, or None if a search is required."""
    matrix_signals = frozenset(name for name, node in cell.nodes.items() if node.rank == 2)
    placement = placement._replace(rules=placement.rules._replace(matrix_signals=matrix_signals))
    is_too_large = len(cell.nodes) > _MAX_NODE_COUNT
    routes = route_nets(placement) if is_too_large or _is_plain(cell) else None
    placement = placement._replace(is_rule_based=cell.nodes.keys() == cell.source.nodes.keys())
    # A chain's wires run round the body by design, so their bends are no defects.
    if routes and (is_too_large or placement.is_paper_chain or not _has_defects(placement, routes)):
        return placement, routes
    lane_nodes = frozenset(memory for memory in placement.rails if memory in cell.roles.memories)
    return placement._replace(rules=placement.rules._replace(lane_nodes=lane_nodes)), None


def search_solution(cell: CollapsedCell, initial: GridPlacement, effort: int = 1) -> Solution:
    """Anneal from `initial`, route the best results in detail, and return the cheapest.

    `effort` multiplies the numbers of moves and of candidates.
    """
    from lstm_diagrams.layout.search.annealing import anneal_placement
    from lstm_diagrams.layout.search.problem import ProblemBuilder
    from lstm_diagrams.layout.search.solution_cache import Solution

    builder, routes = ProblemBuilder(cell, initial), route_nets(initial)
    factor = _MIN_IMPROVEMENT if _is_plain(cell) else 1
    candidates = [(factor * compute_cost(cell, initial, routes), Solution((), routes.priorities))]
    move_count = effort * min(_MOVES_PER_NODE * len(cell.nodes), _MAX_MOVE_COUNT)
    for values in anneal_placement(builder.build_problem(), move_count)[: effort * _CANDIDATE_COUNT]:
        placement = builder.build_placement(values)
        with suppress(Error):  # an unroutable candidate is dropped
            routes = route_nets(placement)
            candidates.append((compute_cost(cell, placement, routes), Solution(values, routes.priorities)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def select_placement(cell: CollapsedCell, rule_based: GridPlacement) -> tuple[GridPlacement, Routes]:
    """Return `rule_based` with its routes or, if it has defects, the best placement found by annealing from it."""
    placement, routes = prepare_placement(cell, rule_based)
    if routes:
        return placement, routes
    from lstm_diagrams.layout.search.problem import ProblemBuilder
    from lstm_diagrams.layout.search.solution_cache import compute_problem_key, load_solutions

    solution = load_solutions().get(compute_problem_key(cell, placement)) or search_solution(cell, placement)
    if solution.values:
        placement = ProblemBuilder(cell, placement).build_placement(solution.values)
    return placement, route_nets(placement, solution.priorities)
