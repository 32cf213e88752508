"""Models for tests, and an interpreter that shares no code with the evaluator: Python runs the equations' text."""

import numpy as np

from lstm_diagrams import load
from lstm_diagrams.equations.cell_file import CellFile
from lstm_diagrams.equations.lowering import parse_cell


def load_equations(equations, output="h", **options):
    return load(CellFile(parse_cell(equations, "cell", output), "cell.toml", "", "", {}, {}, {}, {}, None), **options)


def get_first_direction(model):
    return model.layers[0].directions[0]


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sigmoid(v):
    return (1 + np.tanh(v / 2)) / 2


def softmax(v):
    return np.exp(v) / np.exp(v).sum()


FUNCTIONS = {
    "sigmoid": sigmoid,
    "softmax": softmax,
    "softsign": lambda v: v / (1 + abs(v)),
    "identity": lambda v: v,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "clip": np.clip,
    "join": lambda *parts: np.concatenate(parts),
}


def convert_to_python(equations):
    return equations.replace("[t-1]", "_old").replace("[", "join(").replace("]", ")")


def interpret_equations(equations, direction, x, perturbations=()):
    """Return the namespace after each step. `perturbations[name]`, steps × units, is added to that signal."""
    lines = [line.split(" = ") for line in convert_to_python(equations).strip().splitlines()]
    lines = [(name, compile(expression, name, "eval")) for name, expression in lines]
    namespace, steps = (
        {state: direction.initial.get(state, np.zeros(direction.sizes[state])) for state in direction.cell.states},
        [],
    )
    for step, row in enumerate(x):
        namespace = {
            "x": row,
            **FUNCTIONS,
            **direction.weights,
            **{f"{state}_old": namespace[state] for state in direction.cell.states},
        }
        for name, code in lines:
            namespace[name] = eval(code, namespace) + (perturbations[name][step] if name in perturbations else 0)
        steps.append(namespace)
    return steps


def compute_central_difference(function, point, direction, step_size=1e-6):
    """Return the central difference of `function` at `point` along `direction`."""
    return (function(point + step_size * direction) - function(point - step_size * direction)) / (2 * step_size)
