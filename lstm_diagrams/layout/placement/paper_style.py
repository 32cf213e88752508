"""Place a cell in the paper style: content flows up a spine, gates are arms, and each memory is a loop."""

from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.layout.grid import (
    RIGHT,
    UP,
    GridNode,
    GridPlacement,
    GridVector,
    LayoutRules,
)
from lstm_diagrams.layout.placement.paper_terminals import TerminalBuilder
from lstm_diagrams.layout.placement.rings import find_rings

PAPER_RULES = LayoutRules(routes_inputs_outside=True, centres_vertical_terminals=True)
_COLUMNS_PER_SPINE = 1000  # reserved for the arms of each spine


class _PaperPlacer:
    """Assigns each node to a spine or an arm, from the results backward, then places those from the top."""

    def __init__(self, cell: CollapsedCell, is_unrolled: bool, is_two_sided: bool, has_values: bool) -> None:
        self.cell, self.roles = cell, cell.roles
        self.rings = {} if is_unrolled else find_rings(cell, has_values)
        self.is_unrolled, self.is_two_sided = is_unrolled, is_two_sided
        self.loop_nodes = {signal for memory, path in self.roles.memories.items() for signal in path - {memory}}
        self.claimed = {signal for signal, node in cell.nodes.items() if node.is_source}
        self.ring_nodes = {
            memory: [stop.name for stop in stops[:-1] if not stop.is_tap] for memory, stops in self.rings.items()
        }  # those other than the memory's own
        self.claimed.update(*self.ring_nodes.values())
        self.arms: dict[str, list[list[str]]] = {}  # the chains that enter a node from the side
        self.spines: list[tuple[str | None, list[str]]] = []  # each with the consumer of its top node
        self.nodes: dict[str, GridNode] = {}
        self.leaves: list[str] = []  # the layers at the outer end of a chain
        self.row = 0

    def list_unclaimed_inputs(self, signal: str) -> list[str]:
        return self.cell.sort_by_rank(set(self.cell.nodes[signal].inputs) - self.claimed)

    def claim_chain(self, signal: str | None, is_vertical: bool) -> list[str]:
        """Mark `signal` and, recursively, its main input as claimed. Return the claimed nodes."""
        chain = []
        while signal:
            chain.append(signal)
            self.claimed.add(signal)
            inputs = self.list_spine_inputs(signal) if is_vertical else self.list_arm_inputs(signal)
            signal = self.cell.select_main_input(signal, inputs)
        return chain

    def list_spine_inputs(self, signal: str) -> list[str]:
        """List the inputs of `signal` that can extend a spine, excluding gates and the nodes of a memory's loop."""
        factors = self.roles.factors
        is_gated = self.cell.nodes[signal].op == Op.MULTIPLY and signal not in factors
        return [
            s
            for s in self.list_unclaimed_inputs(signal)
            if s not in self.loop_nodes and not (is_gated and s in factors)
        ]

    def list_arm_inputs(self, signal: str) -> list[str]:
        """List the inputs of `signal` that can extend an arm, excluding memories and the nodes of an unrolled loop."""
        inputs = [s for s in self.list_unclaimed_inputs(signal) if s not in self.roles.memories]
        if self.is_unrolled and signal in self.loop_nodes:
            inputs = [s for s in inputs if s in self.loop_nodes]
        if self.cell.nodes[signal].op == Op.LAYER:
            inputs = [s for s in inputs if len(self.cell.consumers[s]) == 1]
        return inputs

    def claim_spine(self, top: str, consumer: str | None) -> None:
        """Claim the spine from `top`, then its arms.

        Claim memories first, so a shared gate is adjacent to its memory.
        """
        spine = self.claim_chain(top, is_vertical=True)
        self.spines.append((consumer, spine))
        for signal in sorted(spine, key=lambda signal: (signal not in self.roles.memories, -spine.index(signal))):
            for ring_node in self.ring_nodes.get(signal, ()):
                self.claim_arms(ring_node)
            self.claim_arms(signal)

    def claim_arms(self, signal: str) -> None:
        """Claim each unclaimed input of `signal` as an arm, or as a spine if it is a memory or `signal` has a ring."""
        for source in sorted(self.list_unclaimed_inputs(signal), key=lambda source: source not in self.loop_nodes):
            if source in self.claimed:
                continue
            if source in self.roles.memories or signal in self.rings:
                self.claim_spine(source, signal)
            else:
                arm = self.claim_chain(source, is_vertical=False)
                self.arms.setdefault(signal, []).append(arm)
                for member in arm:
                    self.claim_arms(member)

    def place_node(self, signal: str, column: float, facing: GridVector) -> None:
        kind = "layer" if self.cell.nodes[signal].op == Op.LAYER else "round"
        self.nodes[signal] = GridNode(column, self.row, kind, facing)
        stops = self.rings.get(signal, ())
        for stop in stops:
            entries, exits = ((), stop.ports) if stop.is_tap else (stop.ports, ())
            if stop.name == signal:
                exits = (UP,) if any(RIGHT in other.ports for other in stops) else (UP, RIGHT)
            kind = "ring" if stop.name == signal else "on ring"
            self.nodes[stop.name] = GridNode(column, self.row, kind, stop.direction, entries, exits)

    def place_arm(self, arm: list[str], column: float, side: int) -> None:
        """Place `arm` in the current row, and each arm that feeds it in a row below."""
        for distance, signal in enumerate(arm, 1):
            self.place_node(signal, column + side * distance, (-side, 0))
        self.leaves.append(arm[-1])
        for signal in reversed(arm):
            for branch in self.arms.get(signal, ()):
                self.row += 1
                self.place_arm(branch, self.nodes[signal].column, side)

    def select_side(self, consumer: str, arm: list[str]) -> int:
        """Return the side for `arm`, -1 (left) or 1 (right): that of its placed inputs, or else by its gate's role."""
        placed_inputs = [self.nodes[s] for signal in arm for s in self.cell.nodes[signal].inputs if s in self.nodes]
        if net_direction := sum(grid_node.facing[0] for grid_node in placed_inputs):
            return -1 if net_direction > 0 else 1
        gates = [signal for signal in arm if signal in self.roles.gates and self.is_two_sided]
        return (
            1 if gates and self.roles.gates[gates[0]] in ("input", "reset") and consumer not in self.loop_nodes else -1
        )

    def place_spine(self, spine: list[str], column: float) -> None:
        """Place `spine` downward from the current row, reserving the rows of each node's arms."""
        for signal in spine:
            self.place_node(signal, column, UP)
            row, next_free_rows = self.row, {-1: self.row, 1: self.row}
            owners = self.ring_nodes.get(signal) or [signal]
            for index, arm in enumerate(arm for owner in owners for arm in self.arms.get(owner, ())):
                if index:
                    side = min(next_free_rows, key=next_free_rows.__getitem__)
                elif signal in self.rings:
                    side = -1  # a ring's ⊗ is on its left
                else:
                    side = self.select_side(signal, arm)
                self.row = next_free_rows[side]
                self.place_arm(arm, column, side)
                next_free_rows[side] = self.row + 1
            self.row = max(row + 1, *next_free_rows.values())
        self.leaves.append(spine[-1])

    def place_spines(self) -> None:
        cell = self.cell
        for top in (cell.output, *cell.sort_by_rank({*cell.results, *cell.states})[::-1]):
            if top not in self.claimed:
                self.claim_spine(top, None)
        for spine_index, (consumer, spine) in enumerate(self.spines):
            self.row = int(self.nodes[consumer].row) + 1 if consumer else 0
            self.place_spine(spine, spine_index * _COLUMNS_PER_SPINE)


def _move_leaves_to_border(placer: _PaperPlacer, body: Box, straddles_border: bool) -> None:
    """Move leaf layers to the border of `body`. If `straddles_border`, sums without internal inputs overlap it."""
    cell, nodes = placer.cell, placer.nodes
    left, _, right, bottom = body
    external_signals = {"x"} | {
        get_delayed_name(state) for state in cell.states if state in ("x", cell.output, placer.roles.hidden)
    }
    leaves = [leaf for leaf in placer.leaves if nodes[leaf].kind == "layer"]
    internally_fed = {
        leaf
        for leaf in leaves
        if not external_signals.issuperset(cell.nodes[leaf].inputs) or len(cell.nodes[leaf].inputs) > 2
    }
    arms_straddle = straddles_border and not any(nodes[leaf].facing != UP for leaf in internally_fed)
    for leaf in leaves:
        grid_node = nodes[leaf]
        spine_index = round(grid_node.column / _COLUMNS_PER_SPINE)
        is_spine_base = grid_node.facing == UP and not spine_index and leaf not in placer.arms
        if is_spine_base and not straddles_border and any(other.facing == RIGHT for other in nodes.values()):
            grid_node = grid_node._replace(facing=RIGHT)  # a large layer goes below the other arms
        if grid_node.facing == UP:
            nodes[leaf] = (
                grid_node._replace(row=bottom) if straddles_border and leaf not in internally_fed else grid_node
            )
        elif spine_index == (0 if grid_node.facing == RIGHT else len(placer.spines) - 1):
            border = left if grid_node.facing == RIGHT else right
            nodes[leaf] = grid_node._replace(column=border + (0 if arms_straddle else grid_node.facing[0] * 0.5))


def place_paper_style(
    cell: CollapsedCell, is_unrolled: bool = False, straddles_border: bool = True, has_values: bool = False
) -> GridPlacement:
    """Place `cell` by the roles of its nodes. If `is_unrolled`, states enter on the left and leave on the right."""
    # Layers that are too large to straddle the border make long arms, so those stay on one side.
    placer = _PaperPlacer(cell, is_unrolled, is_two_sided=straddles_border, has_values=has_values)
    placer.place_spines()
    nodes = placer.nodes
    columns, rows = [grid_node.column for grid_node in nodes.values()], [grid_node.row for grid_node in nodes.values()]
    body = (min(columns) - 1, -1, max(columns) + 1, max(rows) + 1)
    top_nodes = {signal for signal, grid_node in nodes.items() if grid_node.row == 0}
    _move_leaves_to_border(placer, body, straddles_border)

    terminals = TerminalBuilder(cell, nodes, placer.rings, body)
    terminals.add_output_terminals(top_nodes)
    if is_unrolled:
        terminals.add_rails()
    stubs = terminals.select_stubs(straddles_border)
    terminals.add_input_terminals()
    if not is_unrolled:
        terminals.add_taps()

    nets = tuple(terminals.build_net(signal, is_unrolled) for signal, targets in terminals.targets.items() if targets)
    paths = placer.roles.memories if is_unrolled else {}
    rails = {memory: tuple(s for s in cell.nodes if s in path) for memory, path in paths.items()}
    rules = PAPER_RULES._replace(multi_exit_nodes=frozenset(rails), unbroken_axis=0 if rails else 1)
    return GridPlacement("paper", rules, nodes, nets, body, rails, rings=placer.rings, stubs=stubs)
