"""Cells in the Olah and paper styles, read back from their SVG."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from figure_cases import CATALOGUE, STYLES, read_node_centres, run_random_input
from greff_variants import GREFF_EDITS
from random_cells import generate_random_equations, shuffle_and_rename
from readback import list_faults, read_figure
from readback_wires import list_crossings

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells
from lstm_diagrams.styling.render_context import format_value

PUBLISHED = sorted((Path(__file__).parents[1] / "cells").glob("*.toml"))


def write_cell_file(directory, equations, output="h"):
    path = directory / "cell.toml"
    path.write_text(f'output = "{output}"\nequations = """\n{equations}"""', encoding="utf-8")
    return path


def assert_reads_back(subject, style, units):
    trace = run_random_input(subject, units or 3)
    direction_trace = trace.select()
    figure = ld.draw(trace if units else subject, style=style)
    assert list_faults(figure.to_svg(), direction_trace.cell, direction_trace.at() if units else None) == []


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("subject", CATALOGUE + PUBLISHED, ids=lambda subject: Path(subject).stem)
def test_catalogue_and_published_cells_render_without_faults(subject, style):
    for units in (0, 1, 3, 40):
        assert_reads_back(subject, style, units)


@pytest.mark.parametrize("variant", GREFF_EDITS)
def test_greff_variants_render_without_faults(variant, tmp_path):
    equations = list_built_in_cells()["lstm-peephole"].read_text(encoding="utf-8").split('"""')[1]
    for old, new in GREFF_EDITS[variant].items():
        equations = equations.replace(old, new)
    for style in STYLES:
        for units in (0, 3):
            assert_reads_back(write_cell_file(tmp_path, equations), style, units)


@pytest.mark.parametrize("seed", range(30))
def test_random_cells_render_without_faults(seed, tmp_path):
    for style in STYLES:
        assert_reads_back(write_cell_file(tmp_path, generate_random_equations(seed)), style, (0, 2, 9)[seed % 3])


@pytest.mark.parametrize(
    "equations",
    [
        "h = x\n",
        "h = x * x\n",
        "h = -h[t-1] + 2 / (1 + exp(x)) - 3\n",
        "k = 0.5\nh = k * h[t-1] + max(x, 0)\n",
        "h = tanh(clip(W @ x + U @ h[t-1], -1, 1))\n",
        "a = W @ x\nd = U @ d[t-1] + a\nh = a\n",
        "a = tanh(W_a @ x)\nk = tanh(W_k @ x)\ny = V @ a\nh = a + k + a * k + x + h[t-1] + 1\n",
        "h = softmax(W @ [h[t-1], x, x[t-1]]) + b\n",
    ],
)
def test_degenerate_cells_render_without_faults(equations, tmp_path):
    path = write_cell_file(tmp_path, equations)
    for style in STYLES:
        for units in (0, 3):
            assert_reads_back(path, style, units)
        if "[t-1]" in equations:
            assert (
                list_faults(ld.draw(path, style=style, unroll=2).to_svg(), run_random_input(path).select().cell) == []
            )


def read_geometry(svg):
    """Return the sorted bounding boxes of all node and wire shapes except text."""
    panel = read_figure(svg).panels[0]
    lines = [shape for item in panel.wires + panel.nodes for shape in item.shapes if shape.form != "text"]
    return sorted(tuple(np.round(shape.box, 2)) for shape in lines)


@pytest.mark.parametrize("seed", range(20))
def test_renaming_and_reordering_change_only_label_text(seed, tmp_path):
    source = list_built_in_cells()[CATALOGUE[seed]].read_text(encoding="utf-8") if seed < 8 else ""
    equations = source.split('"""')[1] if seed < 8 else generate_random_equations(seed)
    output = "y" if 'output = "y"' in source else "h"
    for style in STYLES:
        variants = (shuffle_and_rename(equations, number, output)[:2] for number in (seed, seed + 100))
        first, second = (ld.draw(write_cell_file(tmp_path, *variant), style=style).to_svg() for variant in variants)
        assert read_geometry(first) == read_geometry(second)


@pytest.mark.parametrize(
    ("name", "style", "count"), [("lstm", "olah", 1), ("gru", "olah", 1), ("lstm", "paper", 0), ("gru", "paper", 0)]
)
def test_classic_cells_have_the_expected_crossing_count(name, style, count):
    assert len(list_crossings(read_figure(ld.draw(name, style=style).to_svg()).panels[0])) == count


@pytest.mark.parametrize("name", ["lstm", "adder"])
def test_olah_lstm_has_a_rail_above_a_row_of_layers(name):
    centres = read_node_centres(ld.draw(name).to_svg())
    assert sorted("figo", key=centres.get) == list("figo")
    assert np.ptp([centres[layer][1] for layer in "figo"]) < 0.01
    assert centres["f * c[t-1]"][1] == pytest.approx(centres["c"][1], abs=0.01) == min(y for _, y in centres.values())


def test_paper_lstm_has_a_vertical_spine_and_dashed_recurrences():
    svg = ld.draw("lstm", style="paper").to_svg()
    centres, spine = read_node_centres(svg), ["g", "i * g", "c", "tanh(c)", "h"]
    assert np.ptp([centres[signal][0] for signal in spine]) < 0.01
    assert sorted(spine, key=lambda signal: -centres[signal][1]) == spine
    dashed = {wire.signal for wire in read_figure(svg).panels[0].wires if any(shape.dashed for shape in wire.shapes)}
    assert dashed == {"h[t-1]", "c[t-1]"}


@pytest.mark.parametrize(
    ("step", "gates", "memory", "output"),
    [
        (0, (1, 1, 0), 3, 0.000136),
        (1, (1, 1, 0), 7, 0.000318),
        (2, (0, 1, 0), 6.999773, 0.000318),
        (3, (0, 1, 1), 6.999501, 6.999501),
        (4, (0, 0, 0), 0, 0),
    ],
)
def test_adder_value_labels_match_lee_table(step, gates, memory, output):
    for panel in read_figure(ld.compare("adder", step=step).to_svg()).panels:
        actual = {value.signal: value.numbers[0] for value in panel.values}
        assert [actual[gate] for gate in "ifo"] == pytest.approx(gates, abs=1e-4)
        assert (actual["c"], actual["h"]) == pytest.approx((memory, output), abs=1e-6)


def test_default_unit_has_the_largest_memory_change():
    trace = run_random_input("lstm", 32)
    unit = int(np.abs(trace["c"][2] - trace["c"][1]).argmax())
    svg = ld.compare(trace, step=2).to_svg()
    assert list_faults(svg, trace.select().cell, trace.select().at(2), unit) == []
    assert f"step 2 (0–3), unit {unit} (0–31)" in read_figure(svg).description
    assert "random (seed 0)" in read_figure(svg).description


def test_bar_heights_equal_the_unit_values():
    trace = run_random_input("lstm", 12)
    group = re.search(r'<g class="value" data-signal="f".*', ld.draw(trace).to_svg())[0]
    chart_height = float(re.search(r'<rect [^>]*height="([\d.]+)"', group)[1])
    bars = max(re.findall(r'd="((?:M[\d.]+ [\d.]+L[\d.]+ [\d.]+)+)"', group), key=len)
    heights = [float(floor) - float(top) for floor, top in re.findall(r"M\S+ ([\d.]+)L\S+ ([\d.]+)", bars)]
    assert np.array(heights) / chart_height == pytest.approx(trace["f"][-1], abs=0.01)


@pytest.mark.parametrize("style", STYLES)
def test_geometry_is_independent_of_step_and_focus(style):
    trace = ld.load("lstm", hidden_size=2).run([[0, 0], [1e4, -1e4], [1, 2]])
    figures = [ld.draw(trace, style=style, step=step, focus=focus) for step, focus in ((0, None), (1, "f"), (2, "rnn"))]
    assert (
        read_geometry(figures[0].to_svg()) == read_geometry(figures[1].to_svg()) == read_geometry(figures[2].to_svg())
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_option_combinations_render_without_faults(seed):
    rng = random.Random(seed)
    name, units = rng.choice(CATALOGUE), rng.choice([0, 1, 4, 5, 200])
    trace = run_random_input(name, units or 3)
    direction_trace = trace.select()
    options = {
        "style": rng.choice((*STYLES, "graph")),
        "lang": rng.choice(["en", "ja", "zh-Hans", "zh-Hant", "ko"]),
        "theme": rng.choice(["light", "dark", "print", "classic"]),
        "notation": rng.choice([None, None, "olah", "greff", "lee", "pytorch"]),
        "focus": rng.choice([None, rng.choice(direction_trace.cell.equations), "x"]),
        "title": rng.choice([None, "R&D <b> 100% $x_t^2$ 記憶 기억"]),
        "equations": rng.random() < 0.5,
        "legend": rng.random() < 0.5,
    }
    svg = ld.draw(trace if units else name, **options).to_svg()
    assert list_faults(svg, direction_trace.cell, direction_trace.at() if units else None) == [], options


@pytest.mark.parametrize("style", STYLES)
def test_value_labels_contain_gradients(style):
    trace = run_random_input("lstm", 3, 9)
    gradients = {signal: rows[2] for signal, rows in trace.select().gradients().items()}
    assert (
        list_faults(ld.draw(trace, style=style, step=2, gradients=True).to_svg(), trace.select().cell, gradients) == []
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.004, "0.00"), (-0.006, "−0.01"), (99.996, "100.0"), (-1234.6, "−1235"), (2.5e7, "2.5e7"), (-np.inf, "−∞")],
)
def test_format_value_rounds_to_compact_text(value, text):
    assert format_value(value) == text


def test_svg_is_independent_of_the_hash_seed():
    code = "import lstm_diagrams as ld, sys; sys.stdout.buffer.write(ld.compare('slstm', 'gru').to_bytes('.svg'))"
    outputs = {
        subprocess.run(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True, check=True
        ).stdout
        for seed in "123"
    }
    assert outputs == {ld.compare("slstm", "gru").to_bytes(".svg")}


def test_figure_without_values_does_not_import_numpy():
    code = "import lstm_diagrams as ld, sys; ld.compare('lstm', lang='ja').to_svg(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 1}, "step= needs an input"),
        ({"input": "1,2", "step": 1}, "step=1 is out of range"),
        ({"input": "1,2", "unit": 3}, "unit=3 is out of range"),
        ({"focus": "forgte"}, "Did you mean 'forget'"),
        ({"focus": "reset"}, "LSTM has no reset gate"),
        ({"label": {"q": "Q"}}, "no signal or parameter 'q'"),
        ({"style": "graph", "unroll": 2}, 'style="graph" cannot be used with unroll='),
        ({"input": "1,2", "unroll": 2}, "the input has only 1"),
        ({"unroll": 10**6}, "up to the limit of 24"),
        ({"lang": "fr"}, "Unknown language 'fr'"),
    ],
)
def test_invalid_options_raise_error(options, message):
    with pytest.raises(ld.Error, match=message):
        ld.draw("lstm", **options)
