"""The ports of a grid node: the adjacent points through which wires enter or leave it, and their costs."""

from lstm_diagrams.layout.grid import CORNERS, DOWN, LEFT, RIGHT, SIDES, UP, GridNode, GridVector

DIAGONAL_COST = 34  # entering at a corner
_SIDE_COST = 12  # entering a layer from the side
_OFF_CENTRE_COST = 5  # entering a wide layer from below, off centre
_RING_SIDE_COST = 4  # leaving a ring on the right
_DEFAULT_PORT_COUNT = 5  # of a layer: behind it, at its sides and at the corners between


def compute_rear_offset(facing: GridVector, distance: int, lateral: int) -> GridVector:
    """Return the offset `distance` behind a node, and below or left of it for a positive `lateral`."""
    return (-facing[0] * distance - abs(facing[1]) * lateral, -facing[1] * distance + abs(facing[0]) * lateral)


def get_port_costs(
    grid_node: GridNode, is_entering: bool, wire_count: int, is_wide_layer: bool
) -> dict[GridVector, int]:
    """Map the offset of each entry or exit port to its cost. A wide layer has three ports below it."""
    rear_port = compute_rear_offset(grid_node.facing, 1, 0)
    if grid_node.kind in ("end", "port"):
        return {rear_port if is_entering else grid_node.facing: 0}
    if grid_node.kind in ("ring", "on ring"):
        if is_entering:
            return {port: DIAGONAL_COST if port != grid_node.facing else 0 for port in grid_node.entries}
        return {port: _RING_SIDE_COST if port == RIGHT else 0 for port in grid_node.exits}
    if grid_node.kind == "join":
        return {LEFT: 0, DOWN: 0, UP: 0} if is_entering else {RIGHT: 0}
    if grid_node.kind != "layer":
        costs = dict.fromkeys(SIDES, 0) | dict.fromkeys(CORNERS, DIAGONAL_COST)
        return {port: costs[port] for port in grid_node.entries} if is_entering and grid_node.entries else costs
    if not is_entering:
        return {grid_node.facing: 0}
    costs = {rear_port: 0}
    for lateral in (1, -1):
        costs[compute_rear_offset(grid_node.facing, 0, lateral)] = _SIDE_COST
        costs[compute_rear_offset(grid_node.facing, 1, lateral)] = (
            _OFF_CENTRE_COST if is_wide_layer else _SIDE_COST + DIAGONAL_COST
        )
        if wire_count > _DEFAULT_PORT_COUNT and (
            is_wide_layer or lateral < 0
        ):  # an arm keeps one side free for its name
            costs[compute_rear_offset(grid_node.facing, 2 if is_wide_layer else -1, lateral)] = 2 * DIAGONAL_COST
    return costs


def list_headings(port: GridVector, is_entering: bool) -> list[int]:
    """List the directions in which a wire can pass `port`, as indices of SIDES. A corner port has two."""
    sign = -1 if is_entering else 1
    return [heading for heading, (dx, dy) in enumerate(SIDES) if sign * (dx * port[0] + dy * port[1]) > 0]
