"""Draw one cell in both styles, or two cells in one style with their differences marked."""

from functools import partial
from typing import Any

from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.errors import format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.common.option_validation import require_single_style
from lstm_diagrams.diagram.captions import (
    create_legend_footer,
    create_token_header,
    format_alt_text,
    format_caption,
    format_remarks,
)
from lstm_diagrams.diagram.cell_panel import LEGEND_ORDER, compute_emphasis, draw_cell_panel
from lstm_diagrams.diagram.equation_table import draw_equation_table
from lstm_diagrams.diagram.step_values import StepValues, read_selected_values
from lstm_diagrams.diagram.style_heading import format_style_heading
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.scene.fitting import fit_cell_figure, get_panel_gap, has_stacked_panels
from lstm_diagrams.scene.page_layout import Block, arrange_panels, compose_page, draw_heading
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span


def _draw_style_heading(formatter: SignalFormatter, style: str, letter: str) -> Block:
    context = formatter.context
    if formatter.is_anonymous:  # the style's name would answer the quiz
        return draw_heading(context, (Span(letter, context.theme.ink, "bold"),))
    return draw_heading(context, *format_style_heading(formatter, style))


def _compose_styles(opened: Subject, values: StepValues | None, context: RenderContext) -> Scene:
    formatter, is_stacked = SignalFormatter(context, opened), has_stacked_panels(context)
    styles = context.view.style or "olah,paper"
    step_values, emphasis = [values] if values else [], compute_emphasis(formatter, values)
    cell_panels, disc_number = {}, 1
    for style in styles.split(","):
        cell_panels[style] = draw_cell_panel(formatter, style, values, emphasis, is_stacked, disc_number)
        disc_number += cell_panels[style].disc_count
    panels = [
        [_draw_style_heading(formatter, style, letter), cell_panel.block]
        for letter, (style, cell_panel) in zip("AB", cell_panels.items(), strict=True)
    ]
    legend_keys = [
        key for key in LEGEND_ORDER if any(key in cell_panel.legend_keys for cell_panel in cell_panels.values())
    ]
    footers = create_legend_footer(formatter, legend_keys, values, has_full_legend=True)
    if context.view.equations is not False and not formatter.is_anonymous:
        footers.insert(0, partial(draw_equation_table, formatter, values=values, highlighted=emphasis.highlighted))
    page_texts = (
        format_alt_text(formatter, styles, values),
        format_caption(formatter, step_values),
        format_remarks(formatter, step_values),
    )
    title = context.messages("a_cell") if formatter.is_anonymous else opened.name
    return compose_page(
        context,
        arrange_panels(panels, is_stacked, gap=get_panel_gap(context)),
        title,
        *page_texts,
        create_token_header(formatter, step_values),
        footers,
    )


def _compare_styles(subject: Any, options: CommandOptions) -> Figure:
    if options.view.style and "," not in options.view.style:
        example = format_option("style", "paper,olah")
        skip_or_reject(
            f"compare with one subject draws two styles. Name both, as in {example}, or a second subject.", "style"
        )
        options = options.remove(["style"])
    context, opened = RenderContext(options.appearance, options.view), open_subject(subject, options)
    scene = fit_cell_figure(context, partial(_compose_styles, opened, read_selected_values(opened)), "stack_panels")
    return Figure(scene, build_default_name([opened], "compare", options), [opened])


def compare(subject: Any, other: Any = None, *, options: CommandOptions) -> Figure:
    """Draw `subject` in both styles, or `subject` and `other` in one style with their differences highlighted."""
    if other is None:
        return _compare_styles(subject, options)
    from lstm_diagrams.commands.compare_cells import compare_cells

    return compare_cells(subject, other, require_single_style(options))
