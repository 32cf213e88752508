"""`step_base` changes the step numbers that figures print, and nothing else."""

import numpy as np
import pytest
from readback import read_figure

import lstm_diagrams as ld

X = np.random.default_rng(0).normal(size=(5, 2))


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("draw", {"step": 0}, "step 1 (1–5)"),
        ("draw", {"step": 2, "unroll": 2}, "steps 2 to 3 (1–5)"),
        ("network", {"steps": "1:3"}, "steps 2 to 3 (1–5)"),
        ("heatmap", {"steps": "1:3"}, "steps 2 to 3 (1–5)"),
        ("gradients", {}, "output at step 5"),
        ("animate", {}, '"step 5"'),
    ],
)
def test_step_base_offsets_step_numbers_in_messages(command, options, expected):
    assert expected in getattr(ld, command)("lstm", input=X, step_base=1, **options).to_svg()


def test_step_base_offsets_subscripts_and_preserves_values():
    figures = [read_figure(ld.network("rnn", input=X, steps="0:2", step_base=base).to_svg()) for base in (0, 1)]
    assert [value.numbers for value in figures[0].outside.values] == [v.numbers for v in figures[1].outside.values]
    figure = read_figure(ld.network("rnn", text="a b", unroll=2, step_base=1).to_svg())
    assert [node.text for node in figure.outside.nodes if node.signal == "x"] == ["x_1", "x_2"]


def test_step_base_offsets_time_axis_labels():
    svg = ld.heatmap("lstm", input=X, signals="h", step_base=100).to_svg()
    assert all(f'aria-label="{step}"' in svg for step in range(100, 105))
