"""Inputs of any size, written to the current directory. Each function returns the file's name."""

import random
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from lstm_diagrams.common.file_io import list_templates

CATALOGUE = list(list_templates("cells"))
STYLES = ("olah", "paper")


def _write_text(name, text):
    Path(name).write_text(text)
    return name


def _write_cell(name, equations):
    output = equations[-1].split()[0]
    return _write_text(name, f'output = "{output}"\nequations = """\n' + "\n".join(equations) + '\n"""')


def write_stacked_cell(count):
    """Stack gated units of four equations, each reading the one below."""
    equations = []
    for n in range(count // 4):
        below = f"h{n - 1}" if n else "x"
        for name, function in (("z", "sigmoid"), ("g", "tanh"), ("o", "sigmoid")):
            equations.append(f"{name}{n} = {function}(W_{name}{n} @ {below} + U_{name}{n} @ h{n}[t-1])")
        equations.append(f"h{n} = z{n} * h{n}[t-1] + o{n} * g{n}")
    return _write_cell(f"stacked{count}.toml", equations)


def write_tangled_cell(count):
    """Let each equation read the last one, and any other's new or old value."""
    rng, equations = random.Random(0), ["s0 = tanh(W @ x)"]
    for n in range(1, count):
        other = f"s{rng.randrange(n)}" if rng.random() < 0.6 else f"s{rng.randrange(count)}[t-1]"
        equations.append(f"s{n} = s{n - 1} {rng.choice('*+')} {other}")
    return _write_cell(f"tangled{count}.toml", equations)


def write_series(steps, features):
    name = f"x{steps}-{features}.npy"
    np.save(name, np.random.default_rng(0).normal(size=(steps, features)).astype(np.float32))
    return name


def write_checkpoint(kind, features, units):
    import torch

    torch.manual_seed(0)
    name = f"{kind}{features}-{units}.pt"
    torch.save(getattr(torch.nn, kind)(features, units).state_dict(), name)
    return name


def write_article(count):
    """List figures that go through the catalogue, the commands, the styles and the languages."""
    commands, languages = ("draw", "draw", "compare", "walkthrough"), list_templates("languages")
    choices = zip(cycle(CATALOGUE), cycle(commands), cycle(STYLES), cycle(languages))
    entries = (
        f'[[figure]]\nsubject = "{cell}"\ncommand = "{command}"\nlang = "{language}"\noutput = "figures/{n}.svg"\n'
        + ("" if command == "compare" else f'style = "{style}"\n')
        for n, (cell, command, style, language) in enumerate(islice(choices, count))
    )
    return _write_text(f"article{count}.toml", "".join(entries))
