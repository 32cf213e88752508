"""Find the recurrences on a tape: group its entries by the statement that repeats them, and find the cycles."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from lstm_diagrams.importers.pytorch.tracer.tape import CONTRACTIONS, Tape, TapeEntry

MIN_STEP_COUNT = 3  # the first step is often irregular, and a repetition takes two more
_PRODUCTS = {"mul", "addcmul", "lerp"}
_REDUCTIONS = {"sum", "mean"}


@dataclass(eq=False)
class Statement:
    """The entries that one operation of the code computed with one set of weights: one a step, if it is in a loop."""

    entries: list[TapeEntry]
    parameter_names: frozenset[str]  # of the weights that were last used before it
    sources: set[Statement] = field(default_factory=set)
    consumers: set[Statement] = field(default_factory=set)

    @property
    def last_entry(self) -> TapeEntry:
        return self.entries[-1]

    @property
    def order(self) -> int:
        return self.last_entry.first_id


class Recurrence(NamedTuple):
    """One layer. `outputs` are the candidates for its h, best first."""

    cycle: frozenset[Statement]  # the statements between a state and its next value
    dependents: frozenset[Statement]  # all that depend on a state
    outputs: list[Statement]

    @property
    def step_count(self) -> int:
        return _count_steps(self.cycle)

    @property
    def image_rank(self) -> int:
        """The number of axes of one sample's state if the loop convolves it, and else 0."""
        entries = (statement.last_entry for statement in self.cycle)
        return max((len(entry.shape) - 1 for entry in entries if entry.name == "convolution"), default=0)

    @property
    def has_images(self) -> bool:
        return self.image_rank > 0


def _count_steps(cycle: Iterable[Statement]) -> int:
    return max(len(statement.entries) for statement in cycle)


def _find_reachable(
    start: Iterable[Statement], list_neighbours: Callable[[Statement], Iterable[Statement]]
) -> frozenset[Statement]:
    """Return the statements that are one or more edges from `start`."""
    reached: set[Statement] = set()
    stack = list(start)
    while stack:
        unseen = set(list_neighbours(stack.pop())) - reached
        reached |= unseen
        stack += unseen
    return frozenset(reached)


def _find_dependents(start: Iterable[Statement]) -> frozenset[Statement]:
    return _find_reachable(start, lambda statement: statement.consumers)


def _group_entries(tape: Tape) -> list[Statement]:
    """Group entries by call site, by the last weights used (layers share code) and by their offset from that use."""
    groups_by_site: dict[object, dict[object, Statement]] = defaultdict(dict)
    repeat_indices: dict[TapeEntry, int] = {}
    counts: Counter[object] = Counter()
    weights: object = None
    names: frozenset[str] = frozenset()
    for entry in tape.entries:
        if entry.is_constant:
            continue
        constants = [operand for operand in entry.operands.values() if operand.is_constant]
        if new_names := frozenset().union(*(p.parameter_names for operand in constants for p in operand.producers)):
            weights, names, counts = tuple(operand.key for operand in constants), new_names, Counter()
        site = (entry.call_site, entry.name, entry.result_index) if entry.location else entry
        groups_by_site[site].setdefault(weights, Statement([], names)).entries.append(entry)
        repeat_indices[entry] = counts[site]
        counts[site] += 1
    return [
        statement
        for groups in groups_by_site.values()
        for parts in _split_repeats(list(groups.values()), repeat_indices)
        for statement in _attach_first_steps(parts)
    ]


def _split_repeats(groups: list[Statement], repeat_indices: dict[TapeEntry, int]) -> list[list[Statement]]:
    """Split the `groups` of a call site that each step runs several times, and list the parts of each repeat."""
    if all(sum(repeat_indices[entry] == 0 for entry in group.entries) == 1 for group in groups):
        return [groups]  # loops without weights, whose repeats are their steps
    parts: dict[int, dict[Statement, Statement]] = defaultdict(dict)
    for group in groups:
        for entry in group.entries:
            parts[repeat_indices[entry]].setdefault(group, Statement([], group.parameter_names)).entries.append(entry)
    return [list(repeat_parts.values()) for repeat_parts in parts.values()]


def _attach_first_steps(statements: list[Statement]) -> list[Statement]:
    """Merge each single entry into the loop that lacks its first step, which is grouped under other weights."""
    loop_starts = {statement: statement.entries[0].first_id for statement in statements if statement.entries[1:]}
    result = list(loop_starts)
    for single in (statement for statement in statements if statement not in loop_starts):
        if later_loops := [loop for loop, start in loop_starts.items() if start > single.order]:
            loop = min(later_loops, key=lambda loop: (len(loop.entries), loop_starts[loop]))
            insort(loop.entries, single.last_entry, key=lambda entry: entry.first_id)
        else:
            result.append(single)
    return result


class StatementGraph:
    """The dataflow between the statements of a tape."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._statements = sorted(_group_entries(tape), key=lambda statement: statement.order)
        self.statements_by_entry = {entry: statement for statement in self._statements for entry in statement.entries}
        # The number of later entries of the same statement.
        self.ages = {entry: age for s in self._statements for age, entry in enumerate(reversed(s.entries))}
        for entry, statement in self.statements_by_entry.items():
            for producer in entry.list_variable_producers():
                statement.sources.add(self.statements_by_entry[producer])
                self.statements_by_entry[producer].consumers.add(statement)

    def find_recurrences(self) -> list[Recurrence]:
        """List the layers in the order of execution."""
        cycles = self._find_cycles()
        while pair := next((pair for pair in combinations(cycles, 2) if _is_same_cell(*pair)), None):
            cycles = [cycle for cycle in cycles if cycle not in pair] + [pair[0] | pair[1]]
        recurrences: list[Recurrence] = []
        for cycle in sorted(cycles, key=lambda cycle: min(statement.order for statement in cycle)):
            readout = self._find_readout(cycle, frozenset().union(*cycles) - cycle)
            is_sum = not readout and all(statement.last_entry.name == "add" for statement in cycle)
            if not (is_sum and any(cycle <= earlier.dependents for earlier in recurrences)):  # a loss, or pooling
                recurrences.append(Recurrence(cycle, _find_dependents(cycle), [*readout, self._find_exit(cycle)]))
        return recurrences

    def _find_cycles(self) -> list[frozenset[Statement]]:
        cycles: list[frozenset[Statement]] = []
        for statement in self._statements:
            if len(statement.entries) < MIN_STEP_COUNT - 1 or any(statement in cycle for cycle in cycles):
                continue
            if cycle := _find_dependents([statement]) & _find_reachable([statement], lambda other: other.sources):
                cycles.append(cycle)
        return [cycle for cycle in cycles if _count_steps(cycle) >= MIN_STEP_COUNT]

    def _find_exit(self, cycle: frozenset[Statement]) -> Statement:
        """Return the statement of `cycle` whose results the rest of the model uses at the most steps."""
        outside = {consumer for statement in cycle for consumer in statement.consumers} - cycle
        used = {p for statement in outside for entry in statement.entries for p in entry.list_variable_producers()}
        used.update(producer for result in self._tape.results for producer in result.producers)

        def score_exit(statement: Statement) -> tuple[int, bool, int]:
            use_count = len(used.intersection(statement.entries))
            return use_count, use_count > 0 and _has_weight_product(statement.consumers & cycle), statement.order

        return max(cycle, key=score_exit)

    def _find_readout(self, cycle: frozenset[Statement], other_cycles: frozenset[Statement]) -> list[Statement]:
        """List, last first, the statements after `cycle` that combine a state with a learned signal: o * tanh(c)."""
        min_entry_count, dependents = _count_steps(cycle) - 1, _find_dependents(cycle)
        has_feedback_matrix, later_layers = _has_weight_product(cycle), _find_dependents(other_cycles & dependents)
        region = set(cycle)
        readout: list[Statement] = []
        for statement in sorted(_find_unweighted_dependents(cycle) - cycle - later_layers, key=lambda s: s.order):
            entry, sources = statement.last_entry, statement.sources & region
            if len(statement.entries) < min_entry_count:
                # After the loop, the readout covers all steps and is no pooling or attention over them.
                has_all_steps = len(entry.list_variable_producers()) >= min_entry_count or any(
                    len(source.entries) == 1 for source in sources
                )
                is_pooling = entry.name in _REDUCTIONS or not dependents.isdisjoint(statement.sources - region)
                if has_feedback_matrix or is_pooling or not has_all_steps:
                    continue
            if not sources:
                continue
            region.add(statement)
            is_merge = sum(source.last_entry.has_parameters for source in statement.sources) > 1
            is_merge = is_merge and (entry.name in _PRODUCTS or not has_feedback_matrix)
            is_read = entry.name in CONTRACTIONS or (entry.name == "sum" and readout[:1] == [*sources] and entry.shape)
            if is_merge or is_read:
                readout.insert(0, statement)
        return readout


def is_same_loop(first: frozenset[Statement], second: frozenset[Statement]) -> bool:
    """Return whether the steps of two cycles alternate."""
    return max(map(_get_start, (first, second))) < min(max(s.order for s in cycle) for cycle in (first, second))


def _get_start(cycle: frozenset[Statement]) -> int:
    return min(statement.entries[0].first_id for statement in cycle)


def _is_same_cell(first: frozenset[Statement], second: frozenset[Statement]) -> bool:
    """Return whether two memories of one loop are combined before any weight matrix, as with a normaliser."""
    if not is_same_loop(first, second) or _has_weight_product(min(first, second, key=_get_start)):
        return False
    return not _find_unweighted_dependents(first).isdisjoint(_find_unweighted_dependents(second))


def _has_weight_product(statements: Iterable[Statement]) -> bool:
    return any(statement.last_entry.is_weight_product for statement in statements)


def _find_unweighted_dependents(cycle: frozenset[Statement]) -> frozenset[Statement]:
    return cycle | _find_reachable(cycle, lambda s: (c for c in s.consumers if not c.last_entry.is_weight_product))
