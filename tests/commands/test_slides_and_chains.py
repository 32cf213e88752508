"""The emphasis on slides, and the step captions of a collapsed chain, read back from the SVG."""

import pytest
from figure_cases import STYLES
from readback import list_faults, read_figure

import lstm_diagrams as ld

TEXT_RUN = {"text": 'say("hi")', "step": 4, "unit": 0}


def get_line_width(figure, signal):
    root = read_figure(figure.to_svg()).root
    (wire,) = (group for group in root.iter() if (group.get("class"), group.get("data-signal")) == ("wire", signal))
    return max(float(element.get("stroke-width", 0)) for element in wire.iter())


def find_label(figure, text):
    (label,) = (label for label in read_figure(figure.to_svg()).outside.labels if label.text == text)
    return label


@pytest.mark.parametrize(("width", "expected_ratio"), [("slide", 1.45), ("700px", 1)])
def test_highlighted_wires_are_wider_only_on_a_slide(width, expected_ratio):
    frame = ld.walkthrough("lstm", width=width).frames[0]
    assert get_line_width(frame, "f") / get_line_width(frame, "o") == pytest.approx(expected_ratio, rel=0.02)


def test_slide_sentence_renders_gate_name_in_equation_colour():
    frame = ld.walkthrough("lstm", width="slide").frames[0]

    def list_fills(prefix):
        groups = (
            group for group in read_figure(frame.to_svg()).root.iter() if group.get("aria-label", "").startswith(prefix)
        )
        return {element.get("fill") for group in groups for element in group.iter()} - {None}

    assert len(list_fills("The forget gate") - list_fills("much of the old memory")) == 1
    assert list_fills("The forget gate") - list_fills("much of the old memory") <= list_fills("forget gate")


def test_every_slide_renders_names_above_equations():
    for frame, name in zip(
        ld.walkthrough("lstm", width="slide").frames,
        ("forget gate", "input gate", "cell state", "output gate"),
        strict=True,
    ):
        formula_top = min(label.box[1] for label in read_figure(frame.to_svg()).outside.labels if " = " in label.text)
        assert find_label(frame, name).box[3] < formula_top


@pytest.mark.parametrize("command", [ld.draw, lambda *args, **options: ld.walkthrough(*args, **options).frames[1]])
def test_slide_with_values_fills_its_width(command):
    svg = command("char-lstm", width="slide", **TEXT_RUN).to_svg()
    figure = read_figure(svg)
    assert min(item.box[0] for item in figure.panels[0].wires) < 0.05 * figure.box[2]
    assert list_faults(svg) == []


@pytest.mark.parametrize("style", STYLES)
def test_collapsed_chain_has_a_token_and_a_step_under_each_cell(style):
    figure = ld.draw("char-lstm", style=style, unroll=3, collapse_outer=True, step_base=1, **TEXT_RUN)
    drawing = read_figure(figure.to_svg())
    for step, panel in zip((3, 4, 5), drawing.panels, strict=True):
        left, top, _, bottom = find_label(figure, f"step {step + 1}").box
        assert min(wire.box[0] for wire in panel.wires) < left < max(wire.box[2] for wire in panel.wires)
        assert top > max(wire.box[3] for wire in panel.wires)
        row = [label for label in drawing.outside.labels if label.box[1] < bottom and label.box[3] > top]
        token = max((label for label in row if label.box[2] < left), key=lambda label: label.box[2])
        assert token.text == TEXT_RUN["text"][step]
    assert list_faults(figure.to_svg()) == []


def test_step_captions_with_long_tokens_do_not_overlap(tmp_path):
    rows = "".join(f"2024-03-0{day} 1{day}:30:15,{day}\n" for day in range(1, 6))
    (path := tmp_path / "input.csv").write_text(f"time,level\n{rows}")
    figure = ld.draw("gru", input=path, hidden_size=1, unroll=5, collapse_outer=True)
    assert all(find_label(figure, f"step {step}") for step in range(5))
    assert list_faults(figure.to_svg()) == []
