"""Layout files: the positions of a cell's nodes, as TOML that an author can edit. They cannot state a wire."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import StrPath, check_keys, read_toml
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.layout.coordinate_assignment import Layout, NodeBounds, PinnedPositions, assign_coordinates
from lstm_diagrams.layout.grid import GridPlacement, format_state_terminal
from lstm_diagrams.layout.label_placement import LabelRequest
from lstm_diagrams.layout.routing.grid_router import route_nets

# Format 1 has the nodes of the uncollapsed cell, and their orientations are those of the rule-based placement.
_RULE_BASED_FORMAT, FORMAT = 1, 2
_HEADER = """\
# Positions are [x, y], in diameters of ⊗; y grows downward. Change any, or delete a line to leave it automatic.
# Nodes with the same x or y stand in line. Things move apart where they need more room, and wires follow.
"""


def _get_relative_positions(layout: Layout) -> PinnedPositions:
    """Return the positions in `layout` relative to the body's top left corner. A ⊗ on a ring follows its ring."""
    left, top, right, bottom = layout.body
    movable_nodes = (name for name, grid_node in layout.placement.nodes.items() if grid_node.kind != "on ring")
    points = {
        name: (round(layout.points[name][0] - left, 2), round(layout.points[name][1] - top, 2))
        for name in movable_nodes
    }
    return PinnedPositions(points, (0.0, 0.0, round(right - left, 2), round(bottom - top, 2)))


def format_layout_file(layout: Layout) -> str:
    """Return the text of the layout file for `layout`."""
    points, body = _get_relative_positions(layout)
    lines = [
        f"format = {_RULE_BASED_FORMAT if layout.placement.is_rule_based else FORMAT}",
        f'style = "{layout.placement.style}"',
        f"body = {list(body)}  # left, top, right, bottom",
    ]
    lines.append("\n[positions]")
    for name in sorted(points, key=lambda name: (layout.placement.nodes[name].kind == "end", points[name])):
        key = name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)
        lines.append(f"{key} = [{points[name][0]:z}, {points[name][1]:z}]")
    content = (_HEADER + "\n".join(lines) + "\n").encode()
    return (_format_checksum_line(content) + content).decode()


def _format_checksum_line(body: bytes) -> bytes:
    return f"# Checksum {zlib.crc32(body):08x}: --save-layout replaces this file only while it is unedited.\n".encode()


def check_layout_target(path: StrPath, text: str) -> None:
    """Raise Error if `path` exists and contains neither an unedited layout nor the positions in `text`."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        first_line, body = file.readline(limits.SETTINGS_BYTES), file.read(limits.SETTINGS_BYTES)
    if first_line != _format_checksum_line(body) and first_line + body != text.partition("\n")[2].encode():
        raise Error(
            f"{format_option('save_layout', path)}: this file exists and is not an unedited layout, so it is kept. "
            "Choose another path, or delete the file."
        )


def _parse_numbers(value: Any, example: Sequence[float], location: str) -> Any:
    numbers: list[Any] = value if isinstance(value, list) and len(value) == len(example) else [None]
    if not all(type(number) in (int, float) and abs(number) <= limits.POSITION for number in numbers):
        raise Error(f"{location} must be {len(example)} numbers within ±{limits.POSITION:,}, such as {list(example)}.")
    return tuple(map(float, numbers))


def has_rule_based_format(path: str, cell: CollapsedCell) -> bool:
    """Return whether the layout file at `path` has format 1, or positions a node that `cell` has collapsed."""
    table = read_toml(path)
    positions, hidden_signals = table.get("positions"), cell.source.nodes.keys() - cell.nodes.keys()
    has_hidden_node = isinstance(positions, dict) and not hidden_signals.isdisjoint(positions)
    return str(table.get("format")) == str(_RULE_BASED_FORMAT) or has_hidden_node


def _read_layout_file(path: str, automatic: PinnedPositions, placement: GridPlacement) -> PinnedPositions:
    table, style = read_toml(path), placement.style
    check_keys(table, ("format", "style", "body", "positions"), path)
    if str(table.get("format", FORMAT)) not in (str(_RULE_BASED_FORMAT), str(FORMAT)):
        raise Error(
            f"{path}: this version reads layouts up to format {FORMAT}, not {table['format']!r}. Upgrade lstm-diagrams."
        )
    if str(table.get("style", style)).lower() != style:
        raise Error(
            f"{path}: this layout is for {format_option('style', table['style'])}, not {style}. "
            "Save one for each style.",
            "layout",
        )
    provided = table.get("positions", {})
    if not isinstance(provided, dict):
        raise Error(f"{path}: 'positions' must be a table: write [positions], then lines such as f = [4.0, 9.5].")
    ring_names = [stop.name for stops in placement.rings.values() for stop in stops]  # these move with their ring
    check_keys(
        provided, [*automatic.points, *ring_names, *map(format_state_terminal, placement.rings)], f"{path}, [positions]"
    )
    points = {
        name: _parse_numbers(provided.get(name, list(default)), default, f"{path}: {name}")
        for name, default in automatic.points.items()
    }
    body = _parse_numbers(table.get("body", list(automatic.body)), automatic.body, f"{path}: body")
    if body[0] >= body[2] or body[1] >= body[3]:
        raise Error(
            f"{path}: the body must be [left, top, right, bottom], with right > left and bottom > top, "
            f"got {list(body)}."
        )
    owners: dict[tuple[float, float], str] = {}
    for name, point in points.items():
        if owners.setdefault(point, name) != name:
            raise Error(f"{path}: '{owners[point]}' and '{name}' are both at {list(point)}. Move one of them.")
    return PinnedPositions(points, body)


def apply_layout_file(
    automatic: Layout, path: str, node_bounds: Mapping[str, NodeBounds], requests: Sequence[LabelRequest]
) -> Layout:
    """Route and compact the cell again, with the node positions in the layout file at `path`."""
    placement, automatic_positions = automatic.placement, _get_relative_positions(automatic)
    pinned = _read_layout_file(path, automatic_positions, placement)
    if pinned == automatic_positions:
        return automatic
    points = {
        **pinned.points,
        **{stop.name: pinned.points[memory] for memory, stops in placement.rings.items() for stop in stops},
    }
    nodes = {
        name: grid_node._replace(column=points[name][0], row=points[name][1])
        for name, grid_node in placement.nodes.items()
    }
    placement = placement._replace(nodes=nodes, body=pinned.body, rules=placement.rules._replace(attached_nodes={}))
    try:
        return assign_coordinates(
            placement, route_nets(placement), node_bounds, requests, PinnedPositions(points, pinned.body)
        )
    except Error:
        raise Error(
            f"{path}: a wire cannot be routed with these positions. Keep each wire's endpoints clear of other nodes."
        ) from None
