"""The placement of a cell on a grid: each node's column and row, and the nets to route. It has no distances."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import split_delay

type GridVector = tuple[int, int]
RIGHT, DOWN, LEFT, UP = SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1))
CORNERS = ((-1, 1), (1, 1), (-1, -1), (1, -1))
JOIN = "(join)"  # the node that concatenates vectors, and the bus that leaves it


def format_input_terminal(signal: str) -> str:
    """Return the name of the terminal at which the input or a previous state `signal` enters the cell."""
    return f"{signal} (in)"


def format_state_terminal(signal: str) -> str:
    """Return the name of the terminal at which the state `signal` leaves for the next time step."""
    return f"{signal} (next)"


def format_output_terminal(signal: str) -> str:
    """Return the name of the terminal at which the result `signal` leaves the cell."""
    return f"{signal} (out)"


def format_input_port(signal: str) -> str:
    """Return the name of the port at which `signal` enters a collapsed node."""
    return f"{signal} (port)"


def format_output_port(signal: str, consumer: str) -> str:
    """Return the name of the port at which `signal` leaves a collapsed node for `consumer` alone."""
    return f"{signal} (port to {consumer})"


def format_ring_tap(signal: str) -> str:
    """Return the name of the point on a ring at which `signal` leaves it for other consumers."""
    return f"{signal} (tap)"


def format_title_name(box_name: str) -> str:
    """Return the key under which the minimum size of a collapsed node's title area is provided."""
    return f"{box_name} (title)"


class GridNode(NamedTuple):
    """A node, terminal or port on the grid. Columns and rows are ordinal; rows increase downward.

    `kind` is one of:
    - "round": wires on any side;
    - "layer": wires come from behind and leave in front;
    - "ring", "on ring": a memory with its loop, and each other node or tap on that loop;
    - "join": where the bus starts;
    - "end": the terminal of a wire that runs towards `facing`;
    - "port": a point on the edge of a `GridBox`, for one edge that runs towards `facing`;
    - "tap": a short dead end, from which the delayed net of a state with no other wire forks.
    """

    column: float
    row: float
    kind: str = "round"
    facing: GridVector = UP
    entries: tuple[GridVector, ...] = ()  # if set, the only ports that it may use; a ring's nodes share the ring's
    exits: tuple[GridVector, ...] = ()


class RingStop(NamedTuple):
    """A node or a tap on a ring, in `direction` from its centre. `signal` is what leaves it."""

    name: str
    signal: str
    direction: GridVector
    ports: tuple[GridVector, ...]
    is_matrix: bool = False  # the ring is a ribbon

    @property
    def is_tap(self) -> bool:
        return self.name != self.signal


class Net(NamedTuple):
    """A signal and its target nodes. A delayed net forks off the wire of `source`, one time step later."""

    signal: str
    source: str
    targets: tuple[str, ...]
    is_delayed: bool = False


class GridBox(NamedTuple):
    """A collapsed node that spans several columns and rows. Its size follows from its ports and its title."""

    bounds: tuple[float, float, float, float]  # left column, top row, right column, bottom row
    title_rows: tuple[float, float]  # the top and bottom of the title area
    ports: tuple[str, ...]
    port_consumers: Mapping[str, tuple[str, ...]]  # the members that each input port feeds


class LayoutRules(NamedTuple):
    """What a placement requests from routing and coordinate assignment, which never read its style."""

    has_wide_layers: bool = False  # a layer is a box that edges enter side by side from below
    routes_inputs_outside: bool = False  # a net from an input terminal need not stay inside the body
    loops_on_right: bool = False  # the output's feedback loop starts to the right, wherever its targets are
    multi_exit_nodes: frozenset[str] = frozenset()  # may emit a second edge instead of forking the first
    drop_signals: frozenset[str] = frozenset()  # their downward edges to round nodes are routed early
    priority_targets: frozenset[str] = frozenset()  # edges to these are routed early
    attached_nodes: Mapping[str, str] = {}  # each node that has its own grid line, and the node that it stays next to
    matrix_signals: frozenset[str] = frozenset()  # their wires are ribbons, which need more clearance
    lane_nodes: frozenset[str] = frozenset()  # on rails with a tinted lane, which other nodes stay clear of
    top_rail_row: float | None = None  # above it, only wires to terminals run
    centres_single_column: bool = False
    centres_vertical_terminals: bool = False
    equalises_layer_pitch: bool = False
    unbroken_axis: int = 0  # at a crossing, the edge along this axis has no gap; 0 is horizontal
    label_side: int = 1  # the preferred side of a vertical edge: -1 left, 1 right


class GridPlacement(NamedTuple):
    style: str  # for layout files and drawing only
    rules: LayoutRules
    nodes: Mapping[str, GridNode]  # a cell's nodes are keyed by signal
    nets: tuple[Net, ...]
    body: tuple[float, float, float, float]  # the left column, top row, right column and bottom row of the border
    rails: Mapping[str, tuple[str, ...]] = {}  # the nodes on each state's straight rail
    bus: tuple[str, ...] = ()  # the signals concatenated at the join
    rings: Mapping[str, tuple[RingStop, ...]] = {}  # each memory drawn as a ring, with its stops in flow order
    stubs: tuple[str, ...] = ()  # the layers that x reaches by a short named stub, lowest first
    boxes: Mapping[str, GridBox] = {}  # the collapsed nodes
    is_rule_based: bool = True  # False if a search found it, or if it has collapsed nodes

    @property
    def is_paper_chain(self) -> bool:
        """Whether this is a step of an unrolled cell in the paper style, whose states leave on the right."""
        has_state_terminal = any(
            node.kind == "end" and node.facing == RIGHT and node.column > self.body[2] for node in self.nodes.values()
        )
        return has_state_terminal and not self.rules.has_wide_layers

    def has_node(self, name: str, kind: str) -> bool:
        """Return whether a grid node called `name` exists and is of this `kind`."""
        return name in self.nodes and self.nodes[name].kind == kind

    def is_wide_layer(self, name: str) -> bool:
        """Return whether `name` is a layer drawn as a box, which wires enter side by side from below."""
        return self.rules.has_wide_layers and self.has_node(name, "layer")


def locate_tap(nodes: Mapping[str, GridNode], state: str) -> GridNode:
    """Return the tap of `state`: above its node or input terminal, and further right for each step of delay."""
    signal, lag = split_delay(state)
    origin = nodes.get(signal) or nodes[format_input_terminal(signal)]
    return GridNode(origin.column + lag / (lag + 1), origin.row - 0.5, "tap")


def sort_stubs(cell: CollapsedCell, nodes: Mapping[str, GridNode], stubs: Iterable[str]) -> list[str]:
    """Return the nodes `stubs` sorted so that the first, which has the input label, preferably has a straight stub."""

    def compute_order(name: str) -> tuple[bool, bool, bool, float]:
        node = nodes[name]
        return (
            node.kind != "layer",
            node.facing != UP,
            node.facing != UP and len(cell.nodes[name].inputs) > 1,
            -node.row,
        )

    return sorted(stubs, key=compute_order)


def list_ranked_consumers(cell: CollapsedCell) -> dict[str, list[str]]:
    """Map each signal to its consumers, both sorted by structural rank."""
    return {signal: cell.sort_by_rank(cell.consumers[signal]) for signal in cell.sort_by_rank(cell.nodes)}
