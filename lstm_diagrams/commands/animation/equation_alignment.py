"""Keep the operators of the arithmetic at fixed positions while the numbers change width between frames."""

from collections.abc import Sequence

from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Group, Shape, Text
from lstm_diagrams.typesetting.fonts import EM


def _align_pieces(texts: Sequence[Text], right: float) -> list[Text]:
    """Return `texts` with each run padded to its maximum width: the first right-aligned, the others centred."""
    columns = zip(*(text.line.runs for text in texts), strict=True)
    widths = [max(piece.end - piece.start for piece in column) for column in columns]
    largest = max(texts, key=lambda text: text.line.size)
    x = min(text.x for text in texts)
    size = min(largest.line.size, (right - x) * EM / sum(widths))
    aligned_texts = []
    for text in texts:
        shifts: dict[int, float] = {}
        for index, piece in enumerate(text.line.runs):
            slack = widths[index] - (piece.end - piece.start)
            shifts |= dict.fromkeys(piece.spans, sum(widths[:index]) + slack / (2 if index else 1) - piece.start)
        glyphs = tuple(glyph._replace(x=glyph.x + shifts[glyph.span]) for glyph in text.line.glyphs)
        aligned_texts.append(
            Text(text.line._replace(size=size, width=sum(widths) * size / EM, glyphs=glyphs), x, largest.y)
        )
    return aligned_texts


def _align_versions(versions: Sequence[Shape], right: float, is_arithmetic: bool) -> Sequence[Shape]:
    """Return one shape's per-frame `versions`, aligned. `right` is the table's right edge in shape coordinates."""
    groups = [version for version in versions if isinstance(version, Group)]
    if not groups:
        texts = [version for version in versions if isinstance(version, Text) and version.line.glyphs]
        return _align_pieces(texts, right) if texts and is_arithmetic else versions
    right, is_arithmetic = right - groups[0].x, is_arithmetic or groups[0].kind == "arithmetic"
    children = [
        _align_versions(child, right, is_arithmetic) for child in zip(*(g.children for g in groups), strict=True)
    ]
    return [
        group._replace(children=[child[frame_index] for child in children]) for frame_index, group in enumerate(groups)
    ]


def align_equation_tables(tables: Sequence[Block]) -> list[Block]:
    """Return the per-frame equation `tables` with each term at the same position in every frame."""
    groups = _align_versions([table.move_to(0, 0) for table in tables], tables[0].width, False)
    return [table._replace(shapes=[group]) for table, group in zip(tables, groups, strict=True)]
