"""Heatmaps, read back from their SVG: pixels through the figure's own colour bar, lines through its own axes."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from catalogue_names import CLASSIC_CELLS
from chart_reading import find_svg_groups, list_label_texts, read_curve_points, read_step_scale, read_value_scale
from heatmap_reading import decode_colours, find_panels, read_colour_bar, read_pixels
from readback import list_faults, read_figure

import lstm_diagrams as ld

WORDS = "the cat that the dogs chased all afternoon was sitting on a remarkably comfortable mat ."
TEXT = 'say("hello") and add(x, f[2]) or "stop here" now'


def generate_noise(steps, width=3):
    return np.random.default_rng(0).normal(size=(steps, width))


def run_cell(cell="lstm", steps=20, units=5, tokens=None):
    return ld.load(cell, hidden_size=units).run(generate_noise(len(tokens) if tokens else steps), tokens=tokens)


def assert_shows(panel, values):
    """Check that every cell of a panel has a value of the steps and units that it claims to stand for."""
    low, high, _ = read_colour_bar(panel)
    covered_units = []
    for band in find_svg_groups(panel, "rows"):
        units = [int(unit) for unit in band.get("data-units").split()]
        row_size, column_size = int(band.get("data-units-per-row")), int(band.get("data-steps-per-column"))
        table = values.T[units].clip(low, high)
        table = np.pad(table, [(0, -len(units) % row_size), (0, -len(values) % column_size)], mode="edge")
        blocks = table.reshape(len(table) // row_size, row_size, -1, column_size)
        image, (row_count, column_count) = read_pixels(band), blocks.shape[::2]
        assert image.shape[0] % row_count == image.shape[1] % column_count == 0
        cells = decode_colours(panel, image[:: image.shape[0] // row_count, :: image.shape[1] // column_count])
        assert np.abs(blocks - cells[:, None, :, None]).min(axis=(1, 3)).max() <= (high - low) / 127
        covered_units += units
    assert sorted(covered_units) == list(range(values.shape[1]))


@pytest.mark.parametrize("cell", CLASSIC_CELLS)
def test_heatmap_matches_trace_values_for_each_cell_type(cell):
    trace = ld.load(cell).run(generate_noise(17))
    svg = ld.heatmap(trace).to_svg()
    assert list_faults(svg) == []
    assert trace.select().cell.output in find_panels(svg)
    for signal, panel in find_panels(svg).items():
        assert_shows(panel, trace[signal])


@pytest.mark.parametrize("cell", ["gru", "lstm-projected", "slstm"])
def test_any_signal_can_be_selected(cell):
    trace = run_cell(cell, units=3)
    actual = find_panels(ld.heatmap(trace, signals=list(trace), sort="memory").to_svg())
    assert list(actual) == list(trace)
    for signal, panel in actual.items():
        assert_shows(panel, trace[signal].clip(-1e300, 1e300))


@pytest.mark.parametrize("theme", ["light", "dark", "print", "classic"])
def test_gates_have_a_fixed_scale_and_signed_signals_a_centred_one(theme):
    trace = run_cell()
    actual = find_panels(ld.heatmap(trace, theme=theme).to_svg())
    assert list(actual) == list("figoch")
    for signal, panel in actual.items():
        low, high, _ = read_colour_bar(panel)
        assert (low, high) == (0, 1) if signal in "fio" else low == -high
        assert_shows(panel, trace[signal])


def test_print_theme_distinguishes_signs_in_greyscale():
    _, _, ramp = read_colour_bar(find_panels(ld.heatmap(run_cell(), theme="print").to_svg())["c"])
    assert (np.ptp(ramp, axis=1) == 0).all() and (np.diff(ramp[:, 0]) < 0).all()


@pytest.mark.parametrize(("units", "steps"), [(1, 1), (3, 10), (32, 60), (128, 1000), (300, 1003)])
def test_downsampling_matches_the_caption(units, steps):
    trace = run_cell(steps=steps, units=units)
    svg = ld.heatmap(trace).to_svg()
    assert list_faults(svg) == []
    assert_shows(find_panels(svg)["h"], trace["h"])
    (band,) = find_svg_groups(find_panels(svg)["h"], "rows")
    stated_sizes = dict(re.findall(r"Each (column|thin row) shows one of its (\d+)", read_figure(svg).description))
    assert stated_sizes.get("column", "1") == band.get("data-steps-per-column")
    assert stated_sizes.get("thin row", "1") == band.get("data-units-per-row")
    image = band.find("{*}image")
    # At the figure's own size, no row or column is thinner than a pixel.
    assert read_pixels(band).shape[0] <= 24 * float(image.get("height")) + 0.1
    assert -(-steps // int(band.get("data-steps-per-column"))) <= 24 * float(image.get("width"))


def test_selected_steps_layer_and_direction_match_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net, x = torch.nn.GRU(3, 4, 2, bidirectional=True), generate_noise(30).astype("f")
    expected = net(torch.tensor(x))[0].detach().numpy()
    svg = ld.heatmap(net, input=x, direction="backward", steps="10:25").to_svg()
    assert_shows(find_panels(svg)["h"], expected[10:25, 4:])
    assert all(
        words in read_figure(svg).description for words in ("layer 1", "backward", "steps 10 to 24", "right to left")
    )
    step_at = read_step_scale(svg)
    image = next(
        shape for shape in read_figure(svg).backdrop if shape.form == "image" and shape.box[2] - shape.box[0] > 20
    )
    np.testing.assert_allclose([step_at(image.box[0]), step_at(image.box[2])], [9.5, 24.5], atol=0.05)
    assert_shows(find_panels(ld.heatmap(net, input=x, layer=0).to_svg())["z"], ld.load(net).run(x).select(0)["z"])


@pytest.mark.parametrize("sort", ["memory", "variance"])
def test_sorting_finds_a_bracket_counter_among_512_units(sort):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net = torch.nn.LSTM(3, 512).requires_grad_(False)
    for gate, (bias, weights) in enumerate([(9, [0, 0, 0]), (9, [0, 0, 0]), (0, [9, -9, 0])]):
        row = 512 * gate + 337
        net.weight_hh_l0[row], net.bias_hh_l0[row], net.bias_ih_l0[row] = 0, 0, bias
        net.weight_ih_l0[row] = torch.tensor(weights)
    trace = ld.load(net).run(np.eye(3)[["().".index(sign) for sign in "..(....(...(..)....)..(...).....)......." * 3]])
    svg = ld.heatmap(trace, sort=sort, signals="f,c").to_svg()
    assert list_faults(svg) == []
    for signal, panel in find_panels(svg).items():
        first = find_svg_groups(panel, "rows")[0]
        assert list_label_texts(first)[0] == "337" and list_label_texts(first) == first.get("data-units").split()
        assert_shows(panel, trace[signal])
    assert "first units are 337," in read_figure(svg).description


def test_sorting_ranks_quote_and_bracket_units_within_labelled_rows():
    (first, _) = find_svg_groups(find_panels(ld.heatmap("char-lstm", sort="memory").to_svg())["c"], "rows")
    assert {"0", "1"} <= set(list_label_texts(first))


def test_memory_sort_uses_autocorrelation_without_a_gate():
    weights = {"W": np.full((3, 1), 0.1), "U": np.diag([0.5, -0.5, 0.95]), "b": np.zeros(3)}
    svg = ld.heatmap("rnn", weights=weights, input=generate_noise(200, 1), sort="memory").to_svg()
    assert list_label_texts(find_svg_groups(find_panels(svg)["h"], "rows")[0]) == ["2", "0", "1"]


def test_variance_is_computed_over_selected_steps():
    trace = run_cell(steps=40, units=9)
    (band,) = find_svg_groups(
        find_panels(ld.heatmap(trace, sort="variance", signals="h", steps=":20").to_svg())["h"], "rows"
    )
    assert list_label_texts(band) == [str(unit) for unit in np.argsort(-trace["h"][:20].var(axis=0))]


def test_outlier_unit_is_clipped_and_colour_bar_is_marked():
    panel = find_panels(ld.heatmap("char-lstm").to_svg())["c"]
    assert abs(ld.load("char-lstm").run()["c"]).max() > 2 * read_colour_bar(panel)[1]
    assert [text[0] for text in list_label_texts(find_svg_groups(panel, "colour-bar")[0])] == ["≤", "≥"]


def test_adder_heatmap_labels_cell_state_values():
    (band,) = find_svg_groups(find_panels(ld.heatmap("adder").to_svg())["c"], "rows")
    assert list_label_texts(band) == ["0", "3.00", "7.00", "7.00", "7.00", "0.00"]


@pytest.mark.parametrize("options", [{}, {"sort": "variance"}, {"sort": "memory"}, {"unit": 0}])
def test_heatmap_renders_infinite_values(options):
    weights = {"W": [[1.0]], "U": [[1e60]], "b": [0.0]}
    svg = ld.heatmap("rnn", weights=weights, activation="relu", input=np.ones((9, 1)), **options).to_svg()
    assert list_faults(svg) == [] and "and ∞" in read_figure(svg).description


@pytest.mark.parametrize("steps", [1, 30, 2000])
def test_single_unit_is_drawn_as_line_plots(steps):
    trace = run_cell(steps=steps)
    svg = ld.heatmap(trace, unit=-2).to_svg()
    assert list_faults(svg) == [] and "unit 3 (0–4)" in read_figure(svg).description
    plots = find_svg_groups(ET.fromstring(svg), "plot")
    assert [plot.get("data-signal") for plot in plots] == list("figoch")
    for plot in plots:
        x, y = read_curve_points(find_svg_groups(plot, "curve")[0])
        at = np.rint(np.interp(x, [x[0], x[-1]], [0, steps - 1])).astype(int)
        expected, drawn = trace[plot.get("data-signal")][:, 3], read_value_scale(plot)(y)
        np.testing.assert_allclose(drawn, expected[at], atol=0.01)
        np.testing.assert_allclose([drawn.min(), drawn.max()], [expected.min(), expected.max()], atol=0.01)


@pytest.mark.parametrize(("repeats", "unit", "theme"), [(1, 0, "light"), (4, 17, "print")])
def test_input_text_is_coloured_by_unit_activation(repeats, unit, theme):
    trace = ld.load("char-lstm").run(text=TEXT * repeats)
    svg = ld.heatmap(trace, unit=unit, theme=theme).to_svg()
    assert list_faults(svg) == []
    (text,) = find_svg_groups(ET.fromstring(svg), "coloured-text")
    chips, values = find_svg_groups(text, "token"), trace["c"][:, unit]
    assert "".join((list_label_texts(chip) or " ")[0] for chip in chips) == TEXT * repeats
    fills = np.array([list(bytes.fromhex(chip[0].get("fill")[1:])) for chip in chips])
    underlined = np.array([len(chip.findall("{*}rect")) == 2 for chip in chips])
    low, high, _ = read_colour_bar(text)
    assert underlined[values < 0.06 * low].all() and not underlined[values > 0].any()
    assert ("negative values are underlined" in svg) == underlined.any()
    if theme == "light":
        np.testing.assert_allclose(decode_colours(text, fills), values.clip(low, high), atol=high / 60)


def test_truncated_text_reports_its_last_step():
    svg = ld.heatmap("char-lstm", text="a\n" * 100, unit=0, signals="c").to_svg()
    last = find_svg_groups(find_svg_groups(ET.fromstring(svg), "coloured-text")[0], "token")[-1].get("data-step")
    assert f"shown up to step {last}." in read_figure(svg).description


@pytest.mark.parametrize(
    "tokens",
    [list(TEXT * 2), WORDS.split(), WORDS.split() * 3, list("吾輩は猫である。😀"), ["</svg>", "$a$", "W", "W"] * 9],
    ids=["characters", "slanted", "upended", "japanese", "markup"],
)
def test_tokens_align_with_their_steps(tokens):
    svg = ld.heatmap(run_cell(tokens=tokens), signals="c", steps="2:").to_svg()
    assert list_faults(svg) == []
    actual = {
        int(token.get("data-step")): list_label_texts(token)[0]
        for token in find_svg_groups(ET.fromstring(svg), "token")
    }
    assert actual == {step: {" ": "␣", "😀": "U+1F600"}.get(t, t) for step, t in enumerate(tokens) if step >= 2}
    if all(len(text) == 1 for text in actual.values()):
        step_at = read_step_scale(svg)
        middles = [step_at((item.box[0] + item.box[2]) / 2) for item in read_figure(svg).items if item.text == "("]
        np.testing.assert_allclose(middles, [step for step, text in actual.items() if text == "("], atol=0.3)


def test_exceeded_token_limit_is_reported():
    assert 'steps="0:90"' in ld.heatmap("char-lstm", text=TEXT * 9, signals="c").notes[0]


@pytest.mark.parametrize("lang", ["en", "ja", "zh-Hans", "zh-Hant", "ko"])
def test_figure_is_translated(lang):
    for options in ({"sort": "memory"}, {"unit": 1}):
        svg = ld.heatmap("char-lstm", lang=lang, signals="c", **options).to_svg()
        assert list_faults(svg) == [] and ("48 steps" in read_figure(svg).description) == (lang == "en")


def test_appearance_options_are_applied():
    figure = ld.heatmap(run_cell(), title="Gates", label={"c": "$s_t$"}, legend=False)
    svg = figure.to_svg()
    assert read_figure(svg).title == "Gates" and "random (seed 0)" in read_figure(svg).description
    assert list_label_texts(find_panels(svg)["c"])[0].startswith("s") and not find_svg_groups(
        ET.fromstring(svg), "colour-bar"
    )
    assert figure.to_bytes(".png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": None}, "input="),
        ({"signals": "q"}, "no signal 'q'"),
        ({"unit": 8}, "from 0 to 7"),
        ({"unit": 5, "signals": "c,x"}, "x is only 3 wide"),
        ({"unit": 0, "sort": "memory"}, "sort= orders"),
        ({"steps": "50:"}, "selects no step"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ld.Error, match=message):
        ld.heatmap("lstm", **{"input": generate_noise(4), "hidden_size": 8} | options)


def test_token_colouring_applies_only_to_text_input(tmp_path):
    dates = [f"2024-01-0{day}" for day in range(1, 5)]
    (path := tmp_path / "x.csv").write_text("day,x\n" + "".join(f"{date},1\n" for date in dates))
    for figure in (ld.heatmap("lstm", input=path, unit=0), ld.heatmap(run_cell(tokens=dates), unit=0)):
        assert "coloured-text" not in figure.to_svg() and 'aria-label="1 Jan"' in figure.to_svg()
    assert "coloured-text" in ld.heatmap("char-lstm", text="12", unit=0).to_svg()
