"""The marks in a comparison's equations, measured on the scene."""

import pytest

import lstm_diagrams as ld
from lstm_diagrams.scene.shapes import Group
from lstm_diagrams.typesetting.fonts import EM


def iterate_equation_groups(shapes):
    for group in (shape for shape in shapes if isinstance(shape, Group)):
        yield from [group] if group.kind == "equation" else iterate_equation_groups(group.children)


@pytest.mark.parametrize("notation", [None, "olah", "greff", "pytorch"])
@pytest.mark.parametrize("pair", ["lstm gru", "lstm lstm-peephole", "gru gru-cho"])
def test_mark_does_not_overlap_adjacent_glyphs(pair, notation):
    mark_count = 0
    for equation in iterate_equation_groups(ld.compare(*pair.split(), notation=notation).scene.shapes):
        marks, (text,) = equation.children[0].children, equation.children[2].children
        for mark in marks:
            mark_count += 1
            for glyph in text.line.glyphs:
                edges = (glyph.x + edge * glyph.scale for edge in (glyph.glyph.left, glyph.glyph.right))
                left, right = (text.x + text.line.size * edge / EM for edge in edges)
                assert not any(left - 0.04 < side < right + 0.04 for side in (mark.x, mark.x + mark.width))
    assert mark_count
