"""Generate templates/placements.json, the results of the placement search for the built-in cells.

Run it after a change to a built-in cell, to the collapse rules or to lstm_diagrams/layout/.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product

from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell
from lstm_diagrams.ir.collapsed_cell import CollapsedCell, collapse_cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.grid import GridPlacement
from lstm_diagrams.layout.placement.olah_style import place_olah_style
from lstm_diagrams.layout.placement.paper_style import place_paper_style
from lstm_diagrams.layout.search.selection import prepare_placement, search_solution
from lstm_diagrams.layout.search.solution_cache import CACHE_PATH, Solution, compute_problem_key

_MAX_SMALL_NODE_COUNT, _LARGE_CELL_EFFORT = 20, 3  # a large cell gains from a longer search than a user would wait for


@cache
def collect_problems() -> dict[str, tuple[CollapsedCell, GridPlacement]]:
    """Map the key of each built-in cell's problem to that problem: in both styles, as a chain and with values."""
    problems = {}
    for name, is_unrolled in product(list_built_in_cells(), (False, True)):
        source = read_built_in_cell(name).cell
        cell = collapse_cell(
            source, frozenset(), frozenset(map(get_delayed_name, source.states if is_unrolled else ())), True
        )
        paper_placements = [place_paper_style(cell, is_unrolled, has_values=has_values) for has_values in (False, True)]
        for rule_based in (place_olah_style(cell), *paper_placements):
            placement, routes = prepare_placement(cell, rule_based)
            if routes is None:
                problems[compute_problem_key(cell, placement)] = cell, placement
    return problems


def solve_problem(key: str) -> Solution:
    """Search for the solution of the problem with `key`."""
    cell, placement = collect_problems()[key]
    is_large = len(cell.nodes) > _MAX_SMALL_NODE_COUNT and not placement.is_paper_chain
    return search_solution(cell, placement, _LARGE_CELL_EFFORT if is_large else 1)


if __name__ == "__main__":
    keys = sorted(collect_problems())
    with ProcessPoolExecutor() as executor:
        solutions = dict(zip(keys, executor.map(solve_problem, keys), strict=True))
    lines = [f'"{key}": {json.dumps(solution, separators=(",", ":"))}' for key, solution in solutions.items()]
    CACHE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
