"""Fit a figure to its page width, by applying reductions in a fixed order."""

from collections.abc import Callable, Sequence
from typing import Protocol

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import CELL_FONT_SIZE, Reduction, RenderContext

LOSSLESS_REDUCTIONS: tuple[Reduction, ...] = ("tighten_gaps", "wrap_terminal_names", "wrap_layer_names")
LOSSY_REDUCTIONS: tuple[Reduction, ...] = (
    "hide_bar_charts",
    "stack_value_labels",
    "hide_terminal_names",
    "hide_formulas",
    "hide_layer_names",
)
_MIN_PLOT_WIDTH, _AXIS_LABEL_WIDTH = 12.0, 1.2
_SLIDE_REDUCTIONS = frozenset[Reduction]((*LOSSLESS_REDUCTIONS, "collapse_outer_cells"))


class PageOverflowError(Error):
    """The figure needs a page that is `factor` times as wide."""

    def __init__(self, context: RenderContext, factor: float) -> None:
        width = context.page_width
        assert width is not None
        if width.is_slide:
            hint = f"Show less, or use {format_option('width', '1920px')}, which has any height."
        else:
            hint = f"The least width that fits is {format_option('width', str(width.scale_up(factor)))}."
        font_size = "7 pt" if width.is_print or width.is_slide else "11 px"
        cause = f"the figure does not fit with text of at least {font_size}"
        super().__init__(f"{format_option('width', str(width))}: {cause}. {hint}", "width")
        self.factor = factor


def has_stacked_panels(context: RenderContext) -> bool:
    """Return whether panels are stacked vertically."""
    return context.view.stack or "stack_panels" in context.reductions


def get_panel_gap(context: RenderContext) -> float:
    """Return the distance between horizontally adjacent panels."""
    return 0.9 if "tighten_gaps" in context.reductions else 2.0


def fit_figure[T](context: RenderContext, draw: Callable[[RenderContext], T], reductions: Sequence[Reduction]) -> T:
    """Return the result of `draw` with the shortest prefix of `reductions` that fits the page.

    Redundant reductions are then removed. Raise PageOverflowError if no prefix fits.
    """
    errors = []
    for count in range(len(reductions) + 1):
        try:
            result = draw(context.apply_reductions(reductions[:count]))
            break
        except PageOverflowError as error:
            errors.append(error)
    else:
        raise min(errors, key=lambda error: error.factor)
    applied = list(reductions[:count])
    for reduction in reversed(applied[1:-1]):  # the first is kept, because its slack goes back to the gaps
        remaining = [other for other in applied if other != reduction]
        try:
            result, applied = draw(context.apply_reductions(remaining)), remaining
        except PageOverflowError:
            continue
    return result


def fit_cell_figure[T](context: RenderContext, draw: Callable[[RenderContext], T], *page_reductions: Reduction) -> T:
    """Return the result of `draw`, reduced to fit the page.

    `page_reductions` are tried after the lossless reductions and before the lossy ones.
    """
    if context.page_width is None:
        return draw(context)
    if not context.view.show_weights:  # the table of a layer's weights has columns of fixed widths
        context = context.replace_min_font_size(CELL_FONT_SIZE)
    reductions = (*LOSSLESS_REDUCTIONS, *page_reductions, *LOSSY_REDUCTIONS)
    if context.is_slide:  # a slide has no spare height, so its type shrinks instead
        return draw(context.apply_reductions(_SLIDE_REDUCTIONS.intersection(reductions)))
    return fit_figure(context, draw, reductions)


class _Chart(Protocol):
    scene: Scene


def fit_chart[T: _Chart](context: RenderContext, draw: Callable[[RenderContext], T]) -> T:
    """Return the result of `draw` with the largest plot width at which the axis labels fit the page."""
    if context.page_width is None:
        return draw(context)
    plot_width = context.available_width - _AXIS_LABEL_WIDTH
    while True:
        try:
            chart = draw(context.replace_plot_width(max(plot_width, _MIN_PLOT_WIDTH)))
            break
        except PageOverflowError as error:
            if plot_width <= _MIN_PLOT_WIDTH:
                raise
            plot_width -= max(0.25, (error.factor - 1) * context.available_width)
    growth = chart.scene.width / context.scene_width  # above 1 on a slide whose text shrank for a tall chart
    if growth > 1.05:
        return draw(context.replace_plot_width(growth * context.available_width - 2 * _AXIS_LABEL_WIDTH))
    return chart
