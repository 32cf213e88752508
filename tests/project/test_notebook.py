"""The tutorial notebook is stored without outputs, runs, and answers each question with a figure."""

import json
from pathlib import Path

import pytest

import lstm_diagrams as ld
from lstm_diagrams.scene.shapes import iterate_lines

CELLS = json.loads((Path(__file__).parents[2] / "docs" / "forecaster.ipynb").read_text(encoding="utf-8"))["cells"]
CODE_CELLS = [cell for cell in CELLS if cell["cell_type"] == "code"]


def test_notebook_has_no_outputs():
    assert CODE_CELLS and not any(cell["outputs"] or cell["execution_count"] for cell in CODE_CELLS)


def test_notebook_runs_and_draws_four_figures():
    pytest.importorskip("torch")
    sources, names = ["".join(cell["source"]) for cell in CODE_CELLS], {}
    for source in sources[:-4]:
        exec(source, names)
    figures = [eval(source, names) for source in sources[-4:]]
    assert all(isinstance(figure, ld.Figure) and figure._repr_svg_() for figure in figures)
    net, validation = names["net"], names["validation"]
    assert (net(validation) - names["targets"][1500:]).abs().mean() < 0.3
    assert figures[1].is_text_visible("temperature") and "untrained against trained" in figures[2].alt
    prediction = f"{net(validation)[7].item():.2f}".replace("-", "−")
    assert prediction in [line.plain for line in iterate_lines(figures[3].scene.shapes)]
