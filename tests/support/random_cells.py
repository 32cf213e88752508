"""Seeded random cells, and equivalent cells with other names in another order."""

import random
import re

from lstm_diagrams.equations.parser import parse_equations
from lstm_diagrams.ir.declarations import infer_parameter_kind


class _CellGenerator:
    """Generates a cell in this order: gates, candidates, memories, output."""

    def __init__(self, rng, max_equations):
        self.rng = rng
        self.lines = []
        self.parameter_count = 0
        self.memories = ["c", "d", "m"][: rng.choice([0, 1, 1, 1, 1, 2, 2, 3] if max_equations >= 8 else [0, 1])]
        self.gates = []
        self.unused = []  # named results that nothing has read yet
        self.current_signals = []  # results of this step that a later layer may read
        self.remaining_equations = max_equations - 1 - len(self.memories)

    def is_chosen(self, probability):
        return self.rng.random() < probability

    def add_weight(self, letter):
        self.parameter_count += 1
        return f"{letter}_{self.parameter_count}"

    def define_signal(self, name, expression):
        self.lines.append(f"{name} = {expression}")
        return name

    def generate_affine_sum(self):
        previous = "h[t-1]"
        if self.gates and self.is_chosen(0.12):
            previous = f"({self.choose_gate()} * h[t-1])"
        if self.is_chosen(0.15):
            terms = [f"{self.add_weight('W')} @ [{previous}, x]"]
        else:
            terms = [
                f"{self.add_weight('W')} @ x",
                *[f"{self.add_weight('U')} @ {previous}"] * ("*" in previous or self.is_chosen(0.85)),
            ]
        if self.memories and self.is_chosen(0.12):
            terms.append(f"{self.add_weight('p')} * {self.rng.choice(self.memories)}[t-1]")
        elif self.current_signals and self.is_chosen(0.2):
            terms.append(f"{self.add_weight('V')} @ {self.mark_used(self.rng.choice(self.current_signals))}")
        elif self.is_chosen(0.04):
            terms.append(f"{self.add_weight('V')} @ x[t-1]")
        return " + ".join([*terms, *[self.add_weight("b")] * self.is_chosen(0.85)])

    def mark_used(self, name):
        self.unused = [other for other in self.unused if other != name]
        return name

    def add_gate(self):
        self.remaining_equations -= 1
        self.gates.append(self.define_signal("fiorz"[len(self.gates)], f"sigmoid({self.generate_affine_sum()})"))
        self.unused.append(self.gates[-1])

    def choose_gate(self):
        unused_gates = [gate for gate in self.gates if gate in self.unused]
        return self.mark_used(unused_gates[0] if unused_gates else self.rng.choice(self.gates))

    def apply_gate(self, content):
        if not self.gates or (not set(self.gates) & set(self.unused) and self.is_chosen(0.5)):
            return content
        return f"(1 - {self.choose_gate()}) * {content}" if self.is_chosen(0.1) else f"{self.choose_gate()} * {content}"

    def generate_content(self, named=False):
        kind = self.rng.random()
        if kind < 0.1:
            expression = (
                f"tanh(({self.add_weight('W')} @ x) * ({self.add_weight('U')} @ h[t-1]) + {self.add_weight('b')})"
            )
        elif kind < 0.2:
            expression = f"{self.add_weight('W')} @ x + {self.add_weight('b')}"
        elif kind < 0.27 and self.gates:
            expression = f"tanh({self.add_weight('W')} @ x + {self.choose_gate()} * ({self.add_weight('U')} @ h[t-1]))"
        else:
            expression = f"{self.rng.choice(['tanh'] * 5 + ['softsign'])}({self.generate_affine_sum()})"
        if not named and (self.remaining_equations <= 0 or self.is_chosen(0.15)):
            return expression if expression.endswith(")") else f"({expression})"
        self.remaining_equations -= 1
        self.current_signals.append(self.define_signal(f"g{len(self.lines)}", expression))
        return self.current_signals[-1]

    def generate_update(self, state, content):
        """Return the update of the memory `state`. Its value grows at most linearly with the step count."""
        previous, kind = f"{state}[t-1]", self.rng.random()
        if not self.gates:
            return f"0.9 * {previous} + {content}" if kind < 0.6 else f"{self.add_weight('p')} * {previous} + {content}"
        if kind < 0.3:
            gate = self.choose_gate()
            kept, used = self.rng.sample([gate, f"(1 - {gate})"], 2)
            return f"{kept} * {previous} + {used} * {content}"
        if kind < 0.36:
            return f"max({self.choose_gate()} * {previous}, {content})"
        if kind < 0.42 and len(self.gates) > 1:
            first, second = self.choose_gate(), self.choose_gate()
            return f"({first} * {previous} + {second} * {content}) / (1 + {first})"
        return f"{self.apply_gate(previous)} + {self.apply_gate(content)}"

    def generate_equations(self):
        count = min(self.rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 5]), self.remaining_equations)
        has_late_gate = count > 1 and bool(self.memories) and self.is_chosen(0.3)
        for _ in range(count - has_late_gate):
            self.add_gate()
        self.remaining_equations -= has_late_gate
        if self.remaining_equations > len(self.memories) + 1 and self.is_chosen(0.2):
            side = self.generate_content(named=True)
            self.unused.append(side)
        memories = []
        for memory in self.memories:
            chained = bool(memories) and self.is_chosen(0.4)
            self.define_signal(
                memory, self.generate_update(memory, f"tanh({memories.pop()})" if chained else self.generate_content())
            )
            memories.append(memory)
        if has_late_gate:
            self.current_signals += memories[-1:]
            self.add_gate()
        self.define_signal("h", self.generate_output(memories))
        return "\n".join(self.lines) + "\n"

    def generate_output(self, memories):
        if memories:
            parts = [self.apply_gate(f"tanh({memory})") for memory in memories]
        else:
            parts = [
                self.generate_update("h", self.generate_content())
                if self.gates or self.is_chosen(0.4)
                else self.generate_content()
            ]
        while self.unused:
            name = self.mark_used(self.unused[0])
            parts.append(f"{name} * tanh({self.add_weight('W')} @ x)" if name in self.gates else f"tanh({name})")
        total = " + ".join(parts)
        return f"{self.add_weight('W')} @ ({total})" if memories and self.is_chosen(0.1) else total


def generate_random_equations(seed, max_equations=12):
    """Return a valid cell of at most `max_equations` equations, whose output is h."""
    return _CellGenerator(random.Random(seed), max_equations).generate_equations()


def _print_shuffled(tree, names, rng):
    """Print `tree` fully parenthesised, with `names` substituted and commutative operands shuffled."""
    parts = [_print_shuffled(part, names, rng) for part in tree.operands]
    if tree.kind in ("name", "previous"):
        return names.get(tree.name, tree.name) + ("[t-1]" if tree.kind == "previous" else "")
    if tree.kind == "number":
        return repr(tree.number)
    if tree.kind == "sum":
        parts = [f"{'+' if sign > 0 else '-'} {part}" for sign, part in zip(tree.signs, parts, strict=True)]
    if tree.kind in ("sum", "product") or tree.name in ("max", "min"):
        rng.shuffle(parts)
    if tree.kind == "call":
        return f"{tree.name}({', '.join(parts)})"
    if tree.kind == "concat":
        return f"[{', '.join(parts)}]"
    sign = {"sum": " ", "product": " * ", "quotient": " / ", "matmul": " @ "}[tree.kind]
    return f"({sign.join(parts).removeprefix('+ ')})"


def shuffle_and_rename(equations, seed, output="h"):
    """Rename the signals and reorder terms and equations. Return the equations, the output and old name -> new name.

    Parameters keep their names, so the same weights fit both cells.
    """
    rng = random.Random(seed)
    parsed = parse_equations(equations, "equations")
    used = set(re.findall(r"\w+", equations)) - {equation.name for equation in parsed}
    pool = [letter + digit for digit in ("", "1", "2", "3", "4", "5") for letter in "acdefghijklmnoqrsuvyz"]
    pool = [name for name in pool if name not in used and not infer_parameter_kind(name)][: max(21, len(parsed))]
    renaming = dict(zip((equation.name for equation in parsed), rng.sample(pool, len(parsed)), strict=True))
    lines = [
        f"{renaming[equation.name]} = {_print_shuffled(equation.expression, renaming, rng)}" for equation in parsed
    ]
    rng.shuffle(lines)
    return "\n".join(lines) + "\n", renaming[output], renaming
