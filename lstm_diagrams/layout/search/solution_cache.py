"""The stored results of the search for the built-in cells, keyed by the structure of each problem."""

import json
import zlib
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.layout.grid import GridPlacement

CACHE_PATH = TEMPLATE_DIRECTORY / "placements.json"  # written by scripts/generate_placements.py


class Solution(NamedTuple):
    """The result of a search, free of names. Without `values`, the rule-based placement was the best."""

    values: tuple[int, ...]  # of the problem's variables
    priorities: tuple[int, ...]  # the indices of the connections that are routed first


def compute_problem_key(cell: CollapsedCell, placement: GridPlacement) -> str:
    """Return a checksum of the search inputs in `cell` and `placement`, independent of signal names."""
    indices: dict[str, int] = {}

    def remove_names(value: object) -> object:
        match value:
            case str():
                return indices.setdefault(value, len(indices))
            case Mapping():
                return remove_names(tuple(value.items()))
            case frozenset():
                return sorted(indices[name] for name in value if name in indices)
            case tuple():
                return [remove_names(item) for item in value]
        return value

    nodes = [(remove_names(name), *node) for name, node in placement.nodes.items()]
    wiring = remove_names((placement.nets, placement.body, placement.rails, placement.rings, placement.stubs))
    signals = tuple(
        (name, node.rank, cell.is_constant(name), name in cell.roles.memories, node.inputs)
        for name in list(indices)
        if (node := cell.nodes.get(name))
    )
    boundary = (cell.output, *map(frozenset, (cell.inputs, cell.states, cell.results)))
    text = repr((placement.style, nodes, wiring, remove_names((signals, boundary, placement.rules)))).encode()
    return f"{zlib.crc32(text):08x}{zlib.crc32(text[::-1]):08x}"  # hashlib takes longer to import than this to run


@cache
def load_solutions() -> dict[str, Solution]:
    """Map the key of each built-in cell's problem to its solution."""
    entries = json.loads(CACHE_PATH.read_text("utf-8"))
    return {key: Solution(tuple(values), tuple(priorities)) for key, (values, priorities) in entries.items()}
