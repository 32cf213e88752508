"""The order of styles, empty titles, and labels on expressions."""

import pytest
from readback import read_figure

import lstm_diagrams as ld


def list_texts(figure):
    return [item.text for item in sorted(read_figure(figure.to_svg()).items, key=lambda item: item.box[0]) if item.text]


@pytest.mark.parametrize("style", ["paper,olah", "Paper, Olah", ["paper", "olah"]])
def test_style_pair_sets_the_order_of_the_panels(style):
    texts = list_texts(ld.compare("gru", style=style))
    assert texts.index("Paper style") < texts.index("Olah style")


def test_style_pair_may_include_the_graph_style():
    assert {"Dataflow graph", "Olah style"} <= set(list_texts(ld.compare("gru", style="graph,olah")))


def test_style_pair_is_rejected_where_one_style_is_drawn():
    for draw_figure in (
        lambda **options: ld.compare("gru", "lstm", **options),
        lambda **options: ld.draw("gru", **options),
    ):
        with pytest.raises(ld.Error, match="takes two styles"):
            draw_figure(style="paper,olah")


def test_anonymous_comparison_does_not_name_the_styles():
    figure = ld.compare("lstm", anonymous=True)
    assert {"A", "B"} <= set(list_texts(figure))
    assert "olah" not in figure.to_svg().lower() and "paper" not in figure.to_svg().lower()


def test_empty_title_removes_the_default_title():
    title = "How much gradient reaches each step"
    assert title in list_texts(ld.gradients("rnn")) and title not in list_texts(ld.gradients("rnn", title=""))


def test_label_renames_or_hides_an_expression():
    default, renamed, hidden = (
        list_texts(ld.draw("lstm", label=label)) for label in ({}, {"f * c[t-1]": "kept"}, {"f * c[t-1]": ""})
    )
    assert "kept" in renamed and len(hidden) == len(default) - 1
