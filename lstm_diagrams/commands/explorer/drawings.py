"""Draw the panels, equations and legend of one view: for a wide page, for a phone, and as a figure to save."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lstm_diagrams.commands.explorer.hit_areas import add_hit_areas
from lstm_diagrams.commands.explorer.markup import format_plain_text, render_inline_svg
from lstm_diagrams.commands.explorer.slots import SLOT_PREFIX, SlotRenderContext, Slots
from lstm_diagrams.diagram.captions import (
    create_legend_footer,
    format_alt_text,
    format_caption,
    format_remarks,
)
from lstm_diagrams.diagram.cell_panel import LEGEND_ORDER, CellPanel, draw_cell_panel
from lstm_diagrams.diagram.emphasis import Emphasis
from lstm_diagrams.diagram.equation_table import draw_equation_table
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.diagram.style_heading import format_style_heading
from lstm_diagrams.exporters.svg import SvgWriter, escape_xml
from lstm_diagrams.scene.fitting import LOSSLESS_REDUCTIONS, LOSSY_REDUCTIONS, PageOverflowError, fit_figure
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import Block, BlockFactory, arrange_panels, compose_page, draw_heading
from lstm_diagrams.scene.shapes import Group
from lstm_diagrams.styling.render_context import CAPTION_SIZE, CELL_FONT_SIZE, TEXT_SIZE, RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

_STYLES = ("olah", "paper")
_PHONE_WIDTH = "382px"  # its available width is that of a 390 px screen, less the page's padding
_PANEL_GAP = 1.0
# A gate's name is worth more than a phone's width: a panel that needs more reductions scrolls sideways.
_PHONE_REDUCTIONS = tuple(name for name in (*LOSSLESS_REDUCTIONS, *LOSSY_REDUCTIONS) if name != "hide_layer_names")


class ViewDrawings:
    """Renders one view. `values` are placeholders, which the script replaces in the groups that `slots` describes."""

    def __init__(self, formatter: SignalFormatter, values: StepValues, slots: Slots, writer: SvgWriter) -> None:
        self._formatter, self._values, self._slots, self._writer = formatter, values, slots, writer
        self._context = formatter.context

    def _create_formatter(self, context: RenderContext) -> SignalFormatter:
        return SignalFormatter(context, self._formatter.subject)

    def _draw_panel(self, style: str, context: RenderContext) -> CellPanel:
        return draw_cell_panel(self._create_formatter(context), style, self._values, Emphasis())

    def _fit_panel(self, style: str, context: RenderContext) -> tuple[RenderContext, CellPanel]:
        """Return the reductions and the panel that fit the page width of `context`, or else the narrowest ones."""

        def draw_reduced(reduced: RenderContext) -> tuple[RenderContext, CellPanel]:
            panel = self._draw_panel(style, reduced)
            factor = panel.block.width / reduced.available_width
            if factor > 1 + 1e-9:
                raise PageOverflowError(reduced, factor)
            return reduced, panel

        narrowest = context.apply_reductions(_PHONE_REDUCTIONS)
        panel = self._draw_panel(style, narrowest)
        if panel.block.width > (1 + 1e-9) * context.available_width:
            return narrowest, panel
        return fit_figure(context, draw_reduced, _PHONE_REDUCTIONS)

    def _create_legend(self, context: RenderContext, panels: Sequence[CellPanel]) -> list[BlockFactory]:
        keys = [key for key in LEGEND_ORDER if any(key in panel.legend_keys for panel in panels)]
        return create_legend_footer(self._create_formatter(context), keys, self._values, has_full_legend=True)

    def _render_block(self, context: RenderContext, block: Block, alt_text: str) -> str:
        shapes = add_hit_areas(self._formatter, self._slots.mark_slots(context, block.shapes))
        return render_inline_svg(self._writer, block._replace(shapes=shapes), alt_text)

    def _render_layout(self, drawn: Sequence[tuple[RenderContext, CellPanel]]) -> dict[str, Any]:
        """Return the markup and the size of the page's parts. `drawn` has the context and panel of each style."""
        parts, panels = {"equations": ""}, [panel for _, panel in drawn]
        for style, (context, panel) in zip(_STYLES, drawn, strict=True):
            title, remark = (
                escape_xml(format_plain_text(spans)) for spans in format_style_heading(self._formatter, style)
            )
            svg = self._render_block(context, panel.block, format_alt_text(self._formatter, style))
            parts[style] = f'<h2>{title} <small>{remark}</small></h2><div class="viewport">{svg}</div>'
        # The legend explains bar charts if either panel has them.
        context = min((context for context, _ in drawn), key=lambda context: "hide_bar_charts" in context.reductions)
        (olah, paper), table = (panel.block for panel in panels), Block(0, 0, [])
        text_width = context.available_width if context.page_width else olah.width
        if context.view.equations is not False:
            table = draw_equation_table(self._create_formatter(context), text_width, self._values)
            svg = self._render_block(context, table, context.messages("explorer_equations"))
            parts["equations"] = f'<div class="viewport">{svg}</div>'
        left_width = max(olah.width, table.width)
        widths = {"stacked": max(left_width, paper.width), "beside": left_width + _PANEL_GAP + paper.width}
        legend_widths = {"stacked": text_width} if context.page_width else widths
        legends = {
            arrangement: "".join(
                self._render_block(context, legend(width), context.messages("explorer_key"))
                for legend in self._create_legend(context, panels)
            )
            for arrangement, width in legend_widths.items()
        }
        return {
            "parts": parts,
            "legends": legends,
            "widths": widths,
            "height": max(olah.height + table.height, paper.height),
            "fontSize": context.min_font_size,
        }

    def render_full_layout(self) -> dict[str, Any]:
        """Return the page's parts rendered at full detail."""
        context = self._context.replace_min_font_size(TEXT_SIZE)
        return self._render_layout([(context, self._draw_panel(style, context)) for style in _STYLES])

    def render_compact_layout(self) -> dict[str, Any]:
        """Return the page's parts rendered for a narrow viewport."""
        context = SlotRenderContext(self._context.appearance._replace(width=_PHONE_WIDTH), self._context.view)
        return self._render_layout(
            [self._fit_panel(style, context.replace_min_font_size(CELL_FONT_SIZE)) for style in _STYLES]
        )

    def render_figure(self) -> str:
        """Draw the view as one SVG document, like the figure of `compare`."""
        formatter, context, values = self._formatter, self._context, self._values
        panels = [self._draw_panel(style, context) for style in _STYLES]
        headings = [draw_heading(context, *format_style_heading(formatter, style)) for style in _STYLES]
        body = arrange_panels([[heading, panel.block] for heading, panel in zip(headings, panels, strict=True)], False)
        footers = self._create_legend(context, panels)
        if context.view.equations is not False:
            footers.insert(0, partial(draw_equation_table, formatter, values=values))
        alt_text = format_alt_text(formatter, "both")
        # The prediction has no slot, so it would be that of the placeholder's step.
        texts = format_caption(formatter, [values], has_prediction=False), format_remarks(formatter, [values])
        scene = compose_page(context, body, formatter.subject.name, alt_text, *texts, [self._draw_token_line], footers)
        shapes = add_hit_areas(formatter, self._slots.mark_slots(context, scene.shapes))
        # The page holds the glyphs of all views, and adds those that a figure uses when it saves one.
        content = "<defs/>" + self._writer.render_fragment(shapes)
        return SvgWriter().render_document(scene._replace(description=alt_text), content)

    def _draw_token_line(self, width: float) -> Block:
        """Reserve a line of the saved figure for the current token and the preceding ones."""
        theme, trace = self._context.theme, self._formatter.subject.trace
        if trace is None or not trace.tokens:
            return Block(0, 0, [])
        spans = Span("…", theme.muted, tag=f"{SLOT_PREFIX}past"), Span("…", theme.accent, tag=f"{SLOT_PREFIX}token")
        text = position_text(self._context.typeset_line(spans, CAPTION_SIZE), 0, 0.55)
        return Block(
            width, 1.1, [Group("label", [text], {"aria-label": "", **self._slots.add_line(text, max_width=width)})]
        )
