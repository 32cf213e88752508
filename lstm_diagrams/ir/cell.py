"""A recurrent cell as a dataflow graph. The picture, the equations and the numbers all come from it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.declarations import Declarations, ParameterKind, format_toml_value, infer_parameter_kind
from lstm_diagrams.ir.expression import Equation
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import format_block_definition, format_equation

ARITHMETIC = (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.MAX, Op.MIN)


def get_default_output(equation_names: Sequence[str]) -> str:
    """Return the output of a cell that does not name one: h, or else the last of `equation_names`."""
    return "h" if "h" in equation_names else equation_names[-1]


class Cell:
    """A recurrent cell: an immutable graph of operations, without weights. `str(cell)` returns its equations."""

    def __init__(
        self,
        name: str,
        nodes: Mapping[str, Node],
        equations: tuple[str, ...],
        output: str,
        gates: frozenset[str] | None,
        declarations: Declarations,
        block_definitions: Mapping[str, Equation],
        locations: Mapping[str, str],
    ) -> None:
        self.name = name
        self.nodes = nodes  # by signal, in topological order
        self.equations = equations  # the named signals, in the author's order
        self.output = output
        self.gates = gates  # set where the activations do not identify the gates
        self.declarations = declarations
        self.block_definitions = block_definitions
        self.locations = locations  # of each equation, for error messages

    @staticmethod
    def from_equations(
        equations: str,
        *,
        name: str = "cell",
        output: str | None = None,
        inputs: Sequence[str] | None = None,
        parameters: Mapping[str, ParameterKind] | None = None,
        constants: Mapping[str, float] | None = None,
        sizes: Mapping[str, int | str | Sequence[int | str]] | None = None,
        display_names: Mapping[str, str] | None = None,
    ) -> Cell:
        """Parse a cell from the equations of a cell file.

        A keyword that is not passed is read from a comment line such as `# output = "y"`, as `str(cell)` writes it.

        Args:
            equations: One equation a line. The input is `x`, and `h[t-1]` is the previous value of `h`.
            name: The name that figures and messages show.
            output: The signal that leaves the cell. The default is `h`, or else the last equation.
            inputs: The inputs in the order of a table's columns, if there are more than `x`.
            parameters: The kind of each parameter whose letter does not imply it: "matrix", "bias" or "factor".
            constants: Named numbers.
            sizes: The width or shape of signals and parameters. A length may be the name of a constant.
            display_names: The words that figures print for signals.

        Example:
            >>> cell = ld.Cell.from_equations("h = tanh(W @ x + U @ h[t-1] + b)")
            >>> cell.parameters
            ('W', 'U', 'b')
        """
        # The parser builds a Cell, so it imports this module.
        from lstm_diagrams.equations.lowering import parse_cell_with_tables

        tables = {
            "output": output,
            "inputs": inputs,
            "parameters": parameters,
            "constants": constants,
            "sizes": sizes,
            "display_names": display_names,
        }
        return parse_cell_with_tables(
            equations, name, {key: value for key, value in tables.items() if value is not None}
        )

    def __repr__(self) -> str:
        return f"<Cell {self.name}: {', '.join(self.equations)}>"

    def __str__(self) -> str:
        comments = (f"# {line}" for line in self._format_tables(get_default_output(self.equations)))
        return "\n".join([*self.format_equations(), *comments])

    def to_toml(self) -> str:
        """Return the text of a cell file that defines this cell, without weights."""
        lines = [f"name = {format_toml_value(self.name)}", 'equations = """', *self.format_equations(), '"""']
        return "\n".join([*lines, *self._format_tables("h"), ""])

    def format_equations(self) -> list[str]:
        """Return the lines that define the blocks and the signals, in the language of cell files."""
        blocks = map(format_block_definition, self.block_definitions.values())
        return [*blocks, *(format_equation(self, name) for name in self.equations)]

    def _format_tables(self, default_output: str) -> list[str]:
        """Return a line of TOML for each key of a cell file that the equations do not imply."""
        declarations = self.declarations
        tables = {
            "output": self.output if self.output != default_output else None,
            "inputs": self.inputs if len(self.inputs) > 1 else None,
            "parameters": {
                name: kind
                for name, kind in self.parameter_kinds.items()
                if kind != infer_parameter_kind(name) or (kind == "matrix" and name in self.nodes)
            },
            "constants": declarations.constants,
            "sizes": {name: shape if len(shape) > 1 else shape[0] for name, shape in declarations.shapes.items()},
            "display_names": declarations.display_names,
        }
        return [f"{key} = {format_toml_value(value)}" for key, value in tables.items() if value]

    def replace(self, **changes: Any) -> Cell:
        """Return a copy with the constructor arguments in `changes` replaced."""
        fields = ("name", "nodes", "equations", "output", "gates", "declarations", "block_definitions", "locations")
        return Cell(**{field: getattr(self, field) for field in fields} | changes)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The input signals, in the order of a table's columns."""
        return self.declarations.inputs

    @property
    def display_names(self) -> Mapping[str, str]:
        """The display name of each signal that declares one."""
        return self.declarations.display_names

    def get_undelayed_name(self, signal: str) -> str:
        """Return c for c[t-1], and any other `signal` unchanged."""
        return self.nodes[signal].state or signal

    @cached_property
    def states(self) -> tuple[str, ...]:
        """The signals whose value at step t-1 some equation reads. For u[t-2], these are u and u[t-1]."""
        delays = (signal for signal, node in self.nodes.items() if node.op == Op.DELAY)
        return tuple(name for name in (*self.inputs, *self.equations, *delays) if get_delayed_name(name) in self.nodes)

    @cached_property
    def consumers(self) -> Mapping[str, tuple[str, ...]]:
        """For each signal, the nodes that consume it within the step."""
        consumers: dict[str, list[str]] = {signal: [] for signal in self.nodes}
        for node in self.nodes.values():
            for source in node.inputs:
                consumers[source].append(node.signal)
        return {signal: tuple(names) for signal, names in consumers.items()}

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The output signal, followed by all other signals that have no consumer."""
        unused = (name for name in self.equations if not self.consumers[name] and name not in self.states)
        return tuple(dict.fromkeys((self.output, *unused)))

    @cached_property
    def parameter_kinds(self) -> Mapping[str, ParameterKind]:
        """The kind of each learned array, by name."""
        kinds: dict[str, ParameterKind] = {}
        for node in self.nodes.values():
            if node.parameter_kind:
                kinds[node.signal] = node.parameter_kind
            kinds.update({term.weight: term.kind for term in node.terms if term.weight and term.kind})
        return kinds

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of all learned arrays."""
        return tuple(self.parameter_kinds)

    @cached_property
    def ranks(self) -> Mapping[str, int]:
        """The number of axes of each signal and parameter."""
        ranks = {signal: node.rank for signal, node in self.nodes.items()}
        for node in self.nodes.values():
            for term in node.terms:
                if term.weight and term.kind:
                    rank = (
                        node.rank + 1
                        if term.convolution
                        else self.declarations.get_parameter_rank(term.weight, term.kind)
                    )
                    if ranks.setdefault(term.weight, rank) != rank:
                        raise Error(f"{self.name}: {term.weight} is both a kernel and a matrix. Use two names.")
        return ranks

    @cached_property
    def constant_signals(self) -> frozenset[str]:
        """The signals that depend on no input and no state, such as -exp(A)."""
        sources = {signal for signal, node in self.nodes.items() if node.is_source}
        return frozenset(s for s in self.nodes if s not in sources and sources.isdisjoint(self.ancestors[s]))

    @cached_property
    def blocks(self) -> Mapping[str, frozenset[str]]:
        """For the result of each call of a block, the nodes that only this call uses, the result included."""
        blocks = {}
        for result, result_node in self.nodes.items():
            if call := result_node.block_call:
                members = {result}
                for signal, node in reversed(list(self.nodes.items())):
                    is_outside = node.is_named or node.is_source or signal in call.computed_arguments
                    if not is_outside and self.consumers[signal] and members.issuperset(self.consumers[signal]):
                        members.add(signal)
                blocks[result] = frozenset(members)
        return blocks

    @cached_property
    def ancestors(self) -> Mapping[str, frozenset[str]]:
        """For each signal, all signals that it is computed from within the step."""
        ancestors: dict[str, frozenset[str]] = {}
        for signal, node in self.nodes.items():
            ancestors[signal] = frozenset(node.inputs).union(*(ancestors[source] for source in node.inputs))
        return ancestors
