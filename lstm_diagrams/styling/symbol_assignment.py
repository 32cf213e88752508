"""Assign a distinct symbol to every signal and parameter of a cell, by role, in one author's notation."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import count
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY, read_toml
from lstm_diagrams.ir.canonical_order import compute_structural_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node, Term, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.styling.name_symbols import Symbol, parse_symbol_name


class Convention(NamedTuple):
    """One table of templates/notations.toml, which documents the keys. The defaults keep a cell's names."""

    about: str = ""
    product: str = r"\otimes"
    apply: str = ""
    time: str = "sub"
    joins: bool = False
    sums: bool = False
    signals: Mapping[str, str] = {}
    indices: Mapping[str, str] = {}
    parameters: Mapping[str, str] = {}


class SymbolAssignment(NamedTuple):
    symbols: Mapping[str, Symbol]  # of x, every named signal and every parameter
    sums: frozenset[str]  # the layers whose symbol stands for their sum


@cache
def load_conventions() -> dict[str, Convention]:
    """Read the built-in notations."""
    return {name: Convention(**table) for name, table in read_toml(TEMPLATE_DIRECTORY / "notations.toml").items()}


def load_convention(name: str | None) -> Convention:
    """Return the notation called `name`, or the default one for None."""
    if name is None:
        return Convention()
    if name.lower() not in load_conventions():
        raise Error(
            f"{format_option('notation', name)}: there is no such notation. {suggest_name(name, load_conventions())}",
            "notation",
        )
    return load_conventions()[name.lower()]


@lru_cache(maxsize=256)
def assign_symbols(cell: Cell, notation: str | None) -> SymbolAssignment:
    """Assign the symbols of `notation` to `cell`. Other names are kept, with a hat accent added on a collision."""
    convention = load_convention(notation)
    role_by_signal = _select_role_signals(cell, convention) if convention.signals else {}
    requested = {signal: _parse_template(convention.signals[role]) for signal, role in role_by_signal.items()}
    for parameter, equation, use in _list_parameter_uses(cell) if role_by_signal else ():
        if equation in role_by_signal and use in convention.parameters:
            index = convention.indices.get(
                role_by_signal[equation], requested[equation].sub or requested[equation].base
            )
            requested[parameter] = _parse_template(convention.parameters[use].replace("#", index))
    symbols: dict[str, Symbol] = {"x": _get_default_symbol(cell, "x")}
    for name, symbol in requested.items():
        if symbol not in symbols.values():
            symbols[name] = symbol
    for name in (*cell.inputs, *cell.equations, *cell.parameters):
        # Equations in LaTeX may have both a_t and an a that never has a step.
        if (
            name in cell.declarations.typeset_names
            and name[:-2] in (*cell.constant_signals, *cell.parameters)
            and name.endswith("_t")
        ):
            symbols.setdefault(name, _get_default_symbol(cell, name))
        elif name not in symbols:
            symbols[name] = next(
                symbol
                for symbol in _generate_alternatives(_get_default_symbol(cell, name))
                if symbol not in symbols.values()
            )
    layers = (signal for signal, role in role_by_signal.items() if role not in ("hidden", "memory"))
    sums = (signal for signal in layers if convention.sums and cell.nodes[signal].terms and cell.nodes[signal].function)
    return SymbolAssignment(symbols, frozenset(sums))


def _get_default_symbol(cell: Cell, name: str) -> Symbol:
    if typeset := cell.declarations.typeset_names.get(name):
        return Symbol(typeset.base, typeset.subscript, typeset.primes, typeset.superscript)
    # Users write f_t for f; the time index is added later.
    return parse_symbol_name(name.removesuffix("_t") or name if name in cell.equations else name)


def _parse_template(text: str) -> Symbol:
    base, _, sub = text.partition("_")
    return Symbol(base, sub)


def _generate_alternatives(symbol: Symbol) -> Iterator[Symbol]:
    yield symbol
    yield symbol._replace(base=rf"\hat{{{symbol.base}}}")
    for number in count(2):
        yield symbol._replace(sub=f"{symbol.sub}{number}")


def _select_role_signals(cell: Cell, convention: Convention) -> dict[str, str]:
    """Select one named signal for each role of `convention`: the one with the most ancestors."""
    roles, rank = find_roles(cell), compute_structural_rank(cell)
    has_separate_memory = any(memory != roles.hidden for memory in roles.memories)
    role_by_signal: dict[str, str] = {}
    for signal in sorted(cell.equations, key=lambda name: (-len(cell.ancestors[name]), rank[name])):
        role = roles.get_role(signal)
        role = "proposal" if role == "candidate" and not has_separate_memory else role
        if roles.matrix_memories and role in ("memory", "hidden"):
            continue  # the notations have no letters for a matrix memory and its output
        if role and role in convention.signals:
            role_by_signal.setdefault(role, signal)
    return {signal: role for role, signal in role_by_signal.items()}


def find_unshared_parameters(cell: Cell) -> set[str]:
    """Return the parameters that occur in exactly one term."""
    uses = Counter(term.weight for node in cell.nodes.values() for term in node.terms if term.weight)
    return {name for name, use_count in uses.items() if use_count == 1 and name not in cell.nodes}


def _list_parameter_uses(cell: Cell) -> Iterator[tuple[str, str, str]]:
    """Yield each unshared parameter, the equation that contains it, and its key in `Convention.parameters`."""
    unshared = find_unshared_parameters(cell)
    for equation in cell.equations:
        layers = [node for node in _list_equation_nodes(cell, equation) if node.op == Op.LAYER]
        layers.sort(key=lambda node: "x" not in node.inputs)
        terms = [(term.weight, term) for node in layers for term in node.terms if term.weight in unshared]
        biases = [weight for weight, term in terms if not term.sources]
        for weight, term in terms:
            if term.sources:
                yield weight, equation, _classify_term(cell, equation, term)
            elif len(biases) <= 2:
                yield (
                    weight,
                    equation,
                    "bias" if len(biases) == 1 else ("first_bias", "second_bias")[biases.index(weight)],
                )


def _list_equation_nodes(cell: Cell, signal: str) -> list[Node]:
    node = cell.nodes[signal]
    return [
        node,
        *(inner for s in node.inputs if not cell.nodes[s].is_named for inner in _list_equation_nodes(cell, s)),
    ]


def _classify_term(cell: Cell, equation: str, term: Term) -> str:
    if term.kind == "factor":
        return "factor"
    if "x" in term.sources:
        return "input" if len(term.sources) == 1 else "joined"
    roles, first = find_roles(cell), term.sources[0]
    previous_hidden = get_delayed_name(roles.hidden or cell.output)
    if first == previous_hidden or (
        cell.nodes[first].op == Op.MULTIPLY and previous_hidden in cell.nodes[first].inputs
    ):
        return "recurrent"
    return "projection" if equation == roles.hidden and cell.nodes[equation].terms == (term,) else ""
