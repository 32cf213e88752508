"""Figures that are laid out for a width, read back from their files."""

import io
import re
from functools import partial

import PIL.Image
import pypdf
import pytest
from catalogue_names import CLASSIC_CELLS, MODERN_CELLS
from figure_cases import STYLES, run_random_input
from font_sizes import list_font_sizes, to_pixels
from random_cells import generate_random_equations
from readback import list_faults, read_figure

import lstm_diagrams as ld

TEXT_RUN = {"text": 'say("hi")', "step": 4, "unit": 0}
LANGUAGES = ("en", "ja", "zh-Hans", "zh-Hant", "ko")


def assert_fits(svg, width, cell=None, **expected):
    """Assert that `svg` has `width`, no text below the minimum size, and no faults."""
    assert to_pixels(read_figure(svg).root.get("width")) == pytest.approx(to_pixels(width), abs=0.01)
    min_size = 11 if width.endswith("px") else to_pixels("7pt")
    assert [(label, size) for label, size in list_font_sizes(svg) if size < min_size - 1e-4] == []
    assert list_faults(svg, cell, **expected) == []


def get_cell(name):
    return ld.load(name).layers[0].directions[0].cell


def read_compact_text(svg):
    return "".join(item.text for item in read_figure(svg).items).replace(" ", "")


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["lstm", "gru", "lstm-peephole", "mingru"])
def test_common_cells_fit_column_width_with_gate_labels(name, style, lang):
    svg = ld.draw(name, style=style, lang=lang, width="85mm").to_svg()
    assert_fits(svg, "85mm", get_cell(name))
    full_size_labels = (
        item.text.split(" σ")[0] for item in read_figure(ld.draw(name, style=style, lang=lang).to_svg()).items
    )
    gate_names = [text for text in full_size_labels if re.search("gate|ゲート|门|門|閘|게이트", text)]
    assert gate_names
    assert [text for text in gate_names if text.replace(" ", "") not in read_compact_text(svg)] == []


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("units", [1, 3, 24])
def test_lstm_with_values_fits_a_column(style, units):
    trace = run_random_input("lstm", units)
    svg = ld.draw(trace, style=style, width="85mm", equations=True).to_svg()
    assert_fits(svg, "85mm", trace.cell, values={signal: trace[signal][-1] for signal in trace.cell.nodes})
    (panel,) = read_figure(svg).panels
    assert "forgetgate" in "".join(item.text for item in (*panel.nodes, *panel.labels)).replace(" ", "")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", [*CLASSIC_CELLS, *MODERN_CELLS])
def test_every_catalogue_cell_fits_a_text_width_and_a_web_column(name, style):
    for width in ("175mm", "700px"):
        assert_fits(ld.draw(name, style=style, width=width, equations=True).to_svg(), width, get_cell(name))


@pytest.mark.parametrize("seed", range(6))
def test_random_cells_have_no_faults_at_minimum_width(seed):
    trace = run_random_input(ld.Cell.from_equations(generate_random_equations(seed)), (1, 2, 9)[seed % 3])
    subject, values = trace.cell, None
    if seed % 2:
        subject, values = trace, {signal: trace[signal][-1] for signal in trace.cell.nodes}
    for style in STYLES:
        with pytest.raises(ld.Error) as error:
            ld.draw(subject, style=style, width="20mm", equations=True)
        width = re.search(r'fits is width="(\w+)"', str(error.value))[1]
        assert_fits(
            ld.draw(subject, style=style, width=width, equations=True).to_svg(), width, trace.cell, values=values
        )


FIGURES = {
    "compare styles": partial(ld.compare, "lstm"),
    "compare cells": partial(ld.compare, "lstm", "gru"),
    "compare values": partial(ld.compare, "char-lstm", **TEXT_RUN),
    "walkthrough": partial(ld.walkthrough, "gru"),
    "gradient values": partial(ld.draw, "char-lstm", gradients=True, **TEXT_RUN),
    "large values": partial(ld.draw, "lstm", input="1,2", hidden_size=1, initial={"c": -12345.678}),
    "overview": partial(ld.draw, "lstm", overview=True, legend=True),
    "graph": partial(ld.draw, "gru", style="graph"),
    "weights": partial(ld.draw, "adder", show_weights=True),
    "matrix values": partial(ld.draw, "deltanet", input="1,0; 0,1", hidden_size=3, equations=True, legend=True),
    "chain": partial(ld.draw, "gru", unroll=3),
    "network": partial(ld.network, "lstm"),
    "heatmap": partial(ld.heatmap, "char-lstm", text='say("hi")'),
    "heatmap of a unit": partial(ld.heatmap, "char-lstm", unit=0),
    "gradients": partial(ld.gradients, "rnn", "lstm", "gru"),
}
WIDE_FIGURES = ("graph", "matrix values", "gradient values", "chain")


@pytest.mark.parametrize("width", ["85mm", "700px"])
@pytest.mark.parametrize("kind", FIGURES)
def test_figure_fits_or_reports_its_minimum_width(kind, width):
    try:
        figure = FIGURES[kind](width=width)
    except ld.Error as error:
        assert kind == "weights" or (width == "85mm" and kind in WIDE_FIGURES)
        assert error.option == "width"
        length, unit = re.search(r'fits is width="(\d+)(\w+)"', str(error)).groups()
        with pytest.raises(ld.Error):
            FIGURES[kind](width=f"{0.98 * int(length):.0f}{unit}")
        width = length + unit
        figure = FIGURES[kind](width=width)
    assert_fits(figure.to_svg(), width)


def test_animation_frames_have_equal_size_at_explicit_width():
    animation = ld.animate("adder", width="85mm", equations=True)
    assert len({(scene.width, scene.height) for scene in animation.scenes.values()}) == 1
    assert 'width="85mm"' in animation.to_svg()
    assert min(size for _, size in list_font_sizes(animation.to_svg())) > to_pixels("7pt") - 1e-4


def test_figures_of_equal_width_use_equal_font_sizes():
    sizes = [dict(list_font_sizes(ld.draw(name, width="85mm").to_svg())) for name in ("rnn", "lstm", "gru")]
    common_labels = set.intersection(*map(set, sizes))
    assert {"input", "output"} < common_labels
    assert all(len({round(by_label[label], 3) for by_label in sizes}) == 1 for label in common_labels)


def test_pngs_without_a_width_share_one_scale():
    figures = [ld.draw(name) for name in ("rnn", "lstm")]
    first, second = (
        figure.to_image().width / float(read_figure(figure.to_svg()).root.get("width")) for figure in figures
    )
    assert first == pytest.approx(second, rel=0.002)


@pytest.mark.parametrize("width", ["85mm", "3.3in", "240pt", "700px"])
@pytest.mark.parametrize("transparent", [False, True])
def test_files_have_the_requested_physical_width(width, transparent):
    figure, inches = ld.draw("gru", width=width, transparent=transparent), to_pixels(width) / 96
    image = PIL.Image.open(io.BytesIO(figure.to_bytes(".png")))
    if width.endswith("px"):
        assert image.width == 700
    else:
        assert (image.width, round(image.info["dpi"][0])) == (round(300 * inches), 300)
    (page,) = pypdf.PdfReader(io.BytesIO(figure.to_bytes(".pdf"))).pages
    assert float(page.mediabox.width) == pytest.approx(72 * inches, abs=0.05)
    source = figure.to_bytes(".tex").decode()
    unit, units = re.search(r"\[x=([\d.]+)pt.*?boundingbox \(0,0\) rectangle \(([\d.]+),", source, re.DOTALL).groups()
    assert float(unit) * float(units) == pytest.approx(240 if width == "240pt" else 72.27 * inches, abs=0.05)
    assert r"\resizebox{\linewidth}" not in source


@pytest.mark.parametrize("width", ["85", "wide", "-3in", "0px", "1e9mm", "99999px", 85, True])
def test_invalid_width_is_rejected(width):
    with pytest.raises(ld.Error, match="expected a length"):
        ld.draw("lstm", width=width)


@pytest.mark.parametrize("style", STYLES)
def test_slide_renders_equations_beside_cell(style):
    svg = ld.draw("lstm", style=style, width="slide").to_svg()
    figure = read_figure(svg)
    assert (figure.root.get("width"), figure.root.get("height")) == ("1920", "1080")
    formulas = [label for label in figure.outside.labels if " = " in label.text]
    assert len(formulas) == 6
    assert min(label.box[0] for label in formulas) > max(wire.box[2] for wire in figure.panels[0].wires)
    assert list_faults(svg, get_cell("lstm")) == []


def test_slide_walkthrough_has_one_pdf_page_for_each_stage():
    walkthrough = ld.walkthrough("lstm", width="slide")
    pages = pypdf.PdfReader(io.BytesIO(walkthrough.to_bytes(".pdf"))).pages
    assert len(pages) == len(walkthrough.frames) == 4
    assert {(round(page.mediabox.width), round(page.mediabox.height)) for page in pages} == {(1440, 810)}
    assert ["proposes" in page.extract_text() for page in pages] == [False, True, False, False]
    assert all(list_faults(frame.to_svg()) == [] for frame in walkthrough.frames)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["rnn", "lstm", "gru", "lstm-peephole", "slstm", "deltanet"])
def test_collapsed_cells_preserve_wiring_and_connect_to_adjacent_cells(name, style):
    figure = ld.draw(name, style=style, unroll=3, collapse_outer=True)
    assert list_faults(figure.to_svg(), get_cell(name)) == []
    first, middle, last = read_figure(figure.to_svg()).panels
    assert not any(node.text for node in first.nodes + last.nodes)
    for state in get_cell(name).states:
        for before, after in ((first, middle), (middle, last)):
            end = max(wire.box[2] for wire in before.wires if wire.signal == state)
            start = min(wire.box[0] for wire in after.wires if wire.signal == f"{state}[t-1]")
            assert start == pytest.approx(end, abs=0.2)  # a box includes half of a ribbon's width


def test_collapsed_chain_is_centred_on_the_selected_step():
    middle = read_figure(ld.draw("char-lstm", unroll=3, width="700px", **TEXT_RUN).to_svg()).panels[1]
    (memory,) = (value for value in middle.values if value.signal == "c")
    assert memory.numbers == pytest.approx([ld.load("char-lstm").run(text=TEXT_RUN["text"])["c"][4, 0]])


def test_collapse_outer_requires_chain():
    with pytest.raises(ld.Error, match="Add unroll=3"):
        ld.draw("lstm", collapse_outer=True)


def test_collapsed_chain_has_a_heading_unless_a_title_is_given():
    heading = "3 steps with the same weights"
    assert heading in ld.draw("lstm", unroll=3, collapse_outer=True).to_svg()
    assert heading not in ld.draw("lstm", unroll=3, collapse_outer=True, title="").to_svg()
