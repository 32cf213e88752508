"""Figures composed with | and /, in Python and in build files."""

import numpy as np
import pytest
from readback import list_faults, read_figure

import lstm_diagrams as ld


def find_labels(figure, text):
    return [item for item in read_figure(figure.to_svg()).items if item.text == text]


def test_panels_follow_the_expression_order_and_share_one_font_size():
    figure = ld.draw("lstm") | (ld.draw("gru") / ld.network("rnn"))
    (a,), (b,), (c,) = (find_labels(figure, f"({letter})") for letter in "abc")
    assert a.box[1] == pytest.approx(b.box[1], abs=0.1) and a.box[0] < b.box[0]
    assert b.box[0] == pytest.approx(c.box[0], abs=0.1) and b.box[1] < c.box[1]
    widths = [label.box[2] - label.box[0] for label in find_labels(figure, "hidden state")]
    assert len(widths) >= 4 and widths == pytest.approx([widths[0]] * len(widths), abs=0.01)
    assert list_faults(figure.to_svg()) == []
    assert figure.alt.startswith(f"(a) {ld.draw('lstm').alt} (b) ")


def test_panels_share_one_legend():
    figure = ld.draw("lstm", legend=True) | ld.draw("gru", style="paper", legend=True)
    assert len(find_labels(figure, "learned weighted sum")) == len(find_labels(figure, "one step late")) == 1


def test_conflicting_legends_are_not_merged():
    first, second = (ld.draw("gru", input="1,2", hidden_size=8, unit=unit) for unit in (0, 1))
    texts = [item.text for item in read_figure((first / second).to_svg()).items]
    assert all(sum(text.endswith(f"the pin is unit {unit}") for text in texts) == 1 for unit in (0, 1))


def test_panels_preserve_physical_width():
    column = ld.draw("gru", width="85mm")
    assert 'width="175mm"' in (column | column).to_svg() and 'width="85mm"' in (column / column).to_svg()


@pytest.mark.parametrize(("width", "gutter_ratio"), [("85mm", 5 / 175), ("340px", 20 / 700)])
def test_rails_of_adjacent_panels_are_separated_by_a_gutter(width, gutter_ratio):
    figure = read_figure((ld.draw("lstm", width=width) | ld.draw("gru", width=width)).to_svg())
    left, right = figure.panels
    gap = min(wire.box[0] for wire in right.wires) - max(wire.box[2] for wire in left.wires)
    assert gap >= gutter_ratio * figure.box[2]


def test_panel_preserves_values_after_input_mutation():
    inputs = np.ones((3, 2))
    before = ld.draw("gru", input=inputs, hidden_size=8, unit=0)
    inputs *= -3
    after = ld.draw("gru", input=inputs, hidden_size=8, unit=0)
    expected = [
        [value.numbers for value in read_figure(figure.to_svg()).panels[0].values] for figure in (before, after)
    ]
    assert expected[0] != expected[1]
    for figure, index in ((before | ld.draw("gru"), 0), (before | after, 0), (before | after, 1)):
        assert [value.numbers for value in read_figure(figure.to_svg()).panels[index].values] == expected[index]
        assert list_faults(figure.to_svg()) == []


@pytest.mark.parametrize(
    ("options", "count"), [({}, 1), ({"title": ""}, 0), ({"title": "A"}, 0), ({"anonymous": True}, 0)]
)
def test_untitled_panel_is_named_after_its_cell(options, count):
    cell = ld.draw("gru", **options)
    assert len(find_labels(ld.draw("lstm") | cell, "GRU")) == count


def test_build_file_composes_named_figures(tmp_path):
    panels = "".join(f'[[figure]]\nname = "{name}"\nsubject = "{name}"\n' for name in ("lstm", "gru", "rnn"))
    (path := tmp_path / "build.toml").write_text(f'{panels}[[figure]]\npanels = "(lstm | gru) / rnn"\noutput = "a.svg"')
    assert ld.build(path) == [tmp_path / "a.svg"]
    assert (tmp_path / "a.svg").read_bytes() == ((ld.draw("lstm") | ld.draw("gru")) / ld.draw("rnn")).to_bytes(".svg")


@pytest.mark.parametrize("expression", ["gru | lstm", "gru + gru", "__import__('os')", "gru |", ""])
def test_build_file_rejects_an_invalid_panel_expression(tmp_path, expression):
    text = f'[[figure]]\nname = "gru"\nsubject = "gru"\n[[figure]]\npanels = "{expression}"'
    (tmp_path / "build.toml").write_text(text)
    with pytest.raises(ld.Error, match="figure 2, key 'panels'"):
        ld.build(tmp_path / "build.toml")
