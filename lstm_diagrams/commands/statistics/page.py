"""The frame of both statistics pages: title, data, finding, figure and notes."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.charts.canvas import LABEL_SIZE
from lstm_diagrams.commands.statistics.runs import MeasuredSubject
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.scene.page_layout import (
    Block,
    compose_page,
    describe_model,
    describe_weights,
    draw_paragraph,
    join_messages,
    stack_vertically,
)
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import CAPTION_SIZE, TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text


class PageContent(NamedTuple):
    caption: Spans
    data: Spans  # what was measured
    finding: Spans
    body: Block
    notes: Sequence[Spans]


def format_bold(context: RenderContext, text: str) -> Spans:
    """Return `text` in bold, in the main text colour."""
    return (Span(text, context.theme.ink, "bold"),)


def format_names(context: RenderContext, subjects: Sequence[MeasuredSubject]) -> list[Spans]:
    """Return the name of each subject. Equal names are numbered by position."""
    names = [describe_model(context, measured.subject)[0][0].text for measured in subjects]
    return [
        format_bold(context, f"{name} ({index + 1})" if names.count(name) > 1 else name)
        for index, name in enumerate(names)
    ]


def describe_batch(context: RenderContext, batch: BatchTrace) -> Spans:
    """Describe the sequence count and the sequence lengths of `batch`."""
    count, shortest, longest = len(batch.lengths), batch.lengths.min(), batch.lengths.max()
    steps = f"{longest:,}" if shortest == longest else f"{shortest:,}–{longest:,}"
    return context.format_message(
        "stats_one_sequence" if count == 1 else "stats_sequences", count=f"{count:,}", steps=steps
    )


def compose_statistics_page(context: RenderContext, content: PageContent, subjects: Sequence[MeasuredSubject]) -> Scene:
    """Return the page for `content`, with the caveats of `subjects` appended to the data description."""
    caveats = dict.fromkeys(part for measured in subjects for part in describe_weights(context, measured.subject))
    data = join_messages(context, [content.data, *caveats], "space")

    def draw_header(width: float) -> Block:
        paragraphs = (data, TEXT_SIZE), (content.finding, CAPTION_SIZE)
        return stack_vertically([draw_paragraph(context, *paragraph, width) for paragraph in paragraphs], 0.3, 0)

    def draw_notes(width: float) -> Block:
        blocks = [draw_paragraph(context, note, LABEL_SIZE, width) for note in content.notes]
        return stack_vertically(blocks, 0.08, 0)._replace(width=width)

    alt = to_plain_text(join_messages(context, [context.format_message("stats_alt"), data, content.finding], "space"))
    footers = [] if context.appearance.legend is False else [draw_notes]
    title = to_plain_text(content.caption)
    return compose_page(context, content.body, title, alt, content.caption, headers=[draw_header], footers=footers)
