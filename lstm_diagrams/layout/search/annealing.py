"""Improve a placement by simulated annealing, scored by the global router. The result is deterministic."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count, cycle, islice
from typing import NamedTuple

from lstm_diagrams.layout.grid import LEFT, RIGHT, UP
from lstm_diagrams.layout.routing.global_router import GlobalRouter, PatternNet

type Move = dict[int, int]  # the new values of some variables
X_AXIS, Y_AXIS, ORIENTATION = range(3)
FACINGS = (RIGHT, UP, LEFT)  # by the value of an orientation variable
# Each stage's run count and start and end temperatures, in cost units, of which a bend has 3.
# Runs end in very different minima, so many start, and only the best of a stage continue.
_STAGES = ((8, 8.0, 1.2), (4, 4.5, 1.0), (2, 3.5, 0.6))


class Variable(NamedTuple):
    """A column, row or orientation. Several nodes may share one, as those on a rail share their row."""

    axis: int
    initial: int
    low: int
    high: int


class NetTemplate(NamedTuple):
    """A net whose ports depend on some orientation variables. `build` takes their values."""

    build: Callable[..., PatternNet]
    orientation_indices: tuple[int, ...] = ()


class PlacementProblem(NamedTuple):
    """Variables to assign. Nodes, nets and orderings refer to them by index."""

    size: tuple[int, int]  # column count and row count
    variables: Sequence[Variable]
    nodes: Sequence[tuple[int, int]]  # no two may coincide
    nets: Sequence[NetTemplate]
    orderings: Sequence[tuple[int, int]]  # the first variable must be less than the second
    compute_shape_cost: Callable[[list[int]], float]
    orientations: Mapping[tuple[int, int], int]  # the orientation variable of each node that has one
    has_top_rail: bool = False  # in row 1, which no wire should run above


class _Annealer:
    """The current values and routes. A move rips up and reroutes only the nets that it affects."""

    def __init__(self, problem: PlacementProblem, router: GlobalRouter, seed: int, values: Sequence[int]) -> None:
        self.problem, self.router, self.random = problem, router, random.Random(seed)
        self.values = list(values)
        self.builders = [cache(net.build) for net in problem.nets]
        self.nets_of: list[set[int]] = [set() for _ in self.values]
        self.neighbours: dict[tuple[int, int], list[tuple[int, int]]] = {node: [] for node in problem.nodes}
        consumers: dict[tuple[int, int], list[tuple[int, int]]] = {node: [] for node in problem.nodes}
        for index, template in enumerate(problem.nets):
            net = self.get_net(index)
            source = net.x_index, net.y_index
            for sink in net.sinks:
                for variable in (*source, *sink[:2], *template.orientation_indices):
                    self.nets_of[variable].add(index)
                if source in self.neighbours and sink[:2] in self.neighbours:
                    self.neighbours[source].append(sink[:2])
                    self.neighbours[sink[:2]].append(source)
                    consumers[source].append(sink[:2])
        # The inputs of each node that no other node reads. They can follow it without stretching another wire.
        self.exclusive_inputs = {
            node: [source for source in problem.nodes if consumers[source] == [node]] for node in problem.nodes
        }
        self.free_variables = [
            [index for index, variable in enumerate(problem.variables) if variable.axis == axis and self.is_free(index)]
            for axis in (X_AXIS, Y_AXIS, ORIENTATION)
        ]
        self.movable_nodes = [node for node in problem.nodes if any(map(self.is_free, node))]
        self.blocked = router.encode_top_track() if problem.has_top_rail else 0
        self.node_bitset = self.encode_nodes(self.collect_positions())
        self.shape_cost = problem.compute_shape_cost(self.values)
        self.routes: list[tuple[float, int]] = []  # each net's cost without conflicts, and its bitset
        occupied = self.node_bitset
        for index in range(len(problem.nets)):
            _, cost, bitset = router.route_net(self.get_net(index), self.values, occupied)
            self.routes.append((cost, bitset))
            occupied |= bitset

    def is_free(self, index: int) -> bool:
        return self.problem.variables[index].low < self.problem.variables[index].high

    def get_net(self, index: int) -> PatternNet:
        return self.builders[index](*[self.values[i] for i in self.problem.nets[index].orientation_indices])

    def collect_positions(self) -> set[tuple[int, int]]:
        values = self.values
        return {(values[x], values[y]) for x, y in self.problem.nodes}

    def encode_nodes(self, positions: Iterable[tuple[int, int]]) -> int:
        return sum(map(self.router.node_bitsets.__getitem__, positions), self.blocked)

    def sum_route_costs(self, indices: Iterable[int], occupied: int) -> float:
        """Return the cost of adding the current routes of the nets at `indices` to `occupied`."""
        total = 0.0
        for index in indices:
            cost, bitset = self.routes[index]
            total += cost + self.router.compute_conflict_cost(bitset, occupied)
            occupied |= bitset
        return total

    def pick_line(self, node: tuple[int, int], axis: int) -> int:
        """Return a random grid line on `axis` for `node`: at or adjacent to a neighbour's, or near its current line."""
        draw, neighbours = self.random.random(), self.neighbours[node]
        if draw < 0.7 and neighbours:
            line = self.values[self.random.choice(neighbours)[axis]]
            return line if draw < 0.45 else line + self.random.choice((-1, 1))
        return self.values[node[axis]] + self.random.choice((-3, -2, -1, -1, 1, 1, 2, 3))

    def collect_aligned_nodes(self, node: tuple[int, int], axis: int) -> list[tuple[int, int]]:
        """Collect the nodes that straight wires join to `node` in its column or row."""
        group, line = [node], self.values[node[axis]]
        for member in group:
            group += [n for n in self.neighbours[member] if self.values[n[axis]] == line and n not in group]
        return group

    def propose_tree_move(self, node: tuple[int, int]) -> Move:
        """Propose moving `node` and aligning the inputs that only it consumes in straight lines behind it."""
        values, draw = self.values, self.random.random
        move = {node[axis]: self.pick_line(node, axis) if draw() < 0.5 else values[node[axis]] for axis in (0, 1)}
        pending = [(node, int(3 * draw()))]
        for member, orientation in pending:
            if member in self.problem.orientations:
                move[self.problem.orientations[member]] = orientation
            inputs = self.exclusive_inputs[member]
            for index, source in enumerate(inputs[::-1] if draw() < 0.5 else inputs):
                if source[0] not in move:
                    turned = (orientation + (index and index + int(2 * draw()))) % 3
                    distance = 1 if draw() < 0.8 else 2
                    move |= {source[a]: move[member[a]] - distance * FACINGS[turned][a] for a in (X_AXIS, Y_AXIS)}
                    pending.append((source, turned))
        return move

    def propose_move(self) -> Move:
        """Propose rotating a node, or moving a node, a group of aligned nodes, or an entire column or row."""
        values, draw, node = self.values, self.random.random(), self.random.choice(self.movable_nodes)
        if self.random.random() < 0.25:
            return self.propose_tree_move(node)
        axis = self.random.getrandbits(1)
        line, new_line = values[node[axis]], self.pick_line(node, axis)
        if draw < 0.08 and self.free_variables[ORIENTATION]:
            index = self.random.choice(self.free_variables[ORIENTATION])
            return {index: self.random.randint(0, self.problem.variables[index].high)}
        if draw < 0.45:
            move = {node[axis]: new_line}
            if self.random.getrandbits(1):
                move[node[1 - axis]] = self.pick_line(node, 1 - axis)
            position = [move.get(index, values[index]) for index in node]
            for other in self.movable_nodes:
                if values[other[0]] == position[0] and values[other[1]] == position[1]:
                    move |= {other[0]: values[node[0]], other[1]: values[node[1]]}
            return move
        if draw < 0.6:  # a node, with the nodes that have no other neighbour
            offsets = [self.pick_line(node, axis) - values[node[axis]] for axis in (X_AXIS, Y_AXIS)]
            group = [node, *(n for n in self.neighbours[node] if len(self.neighbours[n]) <= 2)]
            return {member[a]: values[member[a]] + offsets[a] for member in group for a in (X_AXIS, Y_AXIS)}
        if draw < 0.85:
            return {member[axis]: new_line for member in self.collect_aligned_nodes(node, axis)}
        lines = {line: new_line, new_line: line}
        if draw < 0.95:  # reinsert the line instead of swapping it
            step = 1 if new_line > line else -1
            lines = {other: other - step for other in range(line, new_line + step, step)} | {line: new_line}
        return {index: lines[values[index]] for index in self.free_variables[axis] if values[index] in lines}

    def evaluate_move(self, indices: Iterable[int], max_increase: float) -> bool:
        """Reroute after the variables at `indices` changed. Return whether the cost rose by at most `max_increase`.

        The new routes are stored only in that case.
        """
        problem, values = self.problem, self.values
        positions = self.collect_positions()
        if len(positions) < len(problem.nodes) or any(values[a] >= values[b] for a, b in problem.orderings):
            return False
        node_bitset, shape_cost = self.encode_nodes(positions), problem.compute_shape_cost(values)
        moved_nodes, attached = node_bitset ^ self.node_bitset, set[int]().union(*(self.nets_of[i] for i in indices))
        ripped, occupied = [], 0
        for index, (_, bitset) in enumerate(self.routes):
            if index in attached or bitset & moved_nodes:
                ripped.append(index)
            else:
                occupied |= bitset
        budget = max_increase + self.shape_cost - shape_cost + self.sum_route_costs(ripped, occupied | self.node_bitset)
        occupied |= node_bitset
        # The wires of the other nets are a lower bound on what is still to pay, which rejects most moves early.
        nets = [self.get_net(index) for index in ripped]
        bounds = [self.router.estimate_net(net, values) for net in nets]
        budget -= sum(bounds)
        routes = []
        for net, bound in zip(nets, bounds, strict=True):
            if budget < 0:
                return False
            total, cost, bitset = self.router.route_net(net, values, occupied)
            budget, occupied = budget + bound - total, occupied | bitset
            routes.append((cost, bitset))
        if budget < 0:
            return False
        for index, route in zip(ripped, routes, strict=True):
            self.routes[index] = route
        self.node_bitset, self.shape_cost = node_bitset, shape_cost
        return True

    def run(self, move_count: int, start_temperature: float, end_temperature: float) -> float:
        """Try `move_count` moves at a temperature that falls geometrically, and return the final cost."""
        values, variables = self.values, self.problem.variables
        for progress in range(move_count):
            temperature = start_temperature * (end_temperature / start_temperature) ** (progress / move_count)
            move = {
                index: value
                for index, value in self.propose_move().items()
                if value != values[index] and variables[index].low <= value <= variables[index].high
            }
            previous = {index: values[index] for index in move}
            for index, value in move.items():
                values[index] = value
            if move and not self.evaluate_move(move, -temperature * math.log(1 - self.random.random())):
                for index, value in previous.items():
                    values[index] = value
        return self.shape_cost + self.sum_route_costs(range(len(self.routes)), self.node_bitset)


def anneal_placement(problem: PlacementProblem, move_count: int) -> list[tuple[int, ...]]:
    """Return the values of the variables after each run of `move_count` moves, cheapest first."""
    router, seeds = GlobalRouter(*problem.size), count()
    costs: dict[tuple[int, ...], float] = {}
    starts = [tuple(variable.initial for variable in problem.variables)]
    for run_count, *temperatures in _STAGES:
        stage_costs = {}
        for start in islice(cycle(starts), run_count):
            annealer = _Annealer(problem, router, next(seeds), start)
            cost = costs[tuple(annealer.values)] = annealer.run(move_count, *temperatures)
            if costs.get(start, math.inf) < cost:
                stage_costs[start] = costs[start]
            else:
                stage_costs[tuple(annealer.values)] = cost
        starts = sorted(stage_costs, key=stage_costs.__getitem__)
    return sorted(costs, key=costs.__getitem__)
