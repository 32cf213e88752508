"""Draw one cell, or a chain of them."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.errors import attribute_errors, format_option
from lstm_diagrams.common.file_io import check_not_input
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import CONFLICTS, CommandOptions
from lstm_diagrams.diagram.captions import (
    create_legend_footer,
    create_token_header,
    format_alt_text,
    format_caption,
    format_remarks,
)
from lstm_diagrams.diagram.cell_panel import CellPanel, compute_emphasis, draw_cell_panel
from lstm_diagrams.diagram.step_values import StepValues, read_selected_values
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.scene.fitting import fit_cell_figure
from lstm_diagrams.scene.page_layout import compose_page, measure_text_height
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.scene.slide_layout import add_text_columns
from lstm_diagrams.styling.render_context import Reduction, RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter


def _build_digraph(formatter: SignalFormatter, values: StepValues | None) -> Any:
    from lstm_diagrams.exporters.dot import build_digraph

    return build_digraph(formatter, values)


class _Page(NamedTuple):
    scene: Scene
    panel: CellPanel
    build_digraph: Callable[[], Any]


def _compose_page(opened: Subject, selected_values: StepValues | None, context: RenderContext) -> _Page:
    view, highlighted = context.view, None
    formatter, style = SignalFormatter(context, opened, chain=bool(view.unroll)), view.style or "olah"
    if view.unroll:
        from lstm_diagrams.diagram.chain import draw_chain, read_chain_values

        step_values = read_chain_values(formatter, view.unroll)
        panel, values = draw_chain(formatter, style, view.unroll, step_values), step_values[-1] if step_values else None
    else:
        values = selected_values
        step_values, emphasis = [values] if values else [], compute_emphasis(formatter, values)
        panel, highlighted = draw_cell_panel(formatter, style, values, emphasis), emphasis.highlighted
    body, footers = panel.block, create_legend_footer(formatter, panel.legend_keys, values, has_full_legend=False)
    cell_values, has_text_column = None if view.unroll else values, context.is_slide and not view.unroll
    caption, remarks = format_caption(formatter, step_values), format_remarks(formatter, step_values)
    headers = create_token_header(formatter, step_values)
    if view.equations or (view.equations is None and has_text_column and not formatter.is_anonymous):
        from lstm_diagrams.diagram.equation_table import draw_equation_table

        draw_equations = partial(draw_equation_table, formatter, values=cell_values, highlighted=highlighted)
        if has_text_column:
            text_height = measure_text_height(context, caption, remarks, headers, footers)
            (body,) = add_text_columns(context, [body], [draw_equations], text_height)
        else:
            footers.insert(0, draw_equations)
    title = context.messages("a_cell") if formatter.is_anonymous else opened.name
    alt = format_alt_text(formatter, style, cell_values)
    scene = compose_page(context, body, title, alt, caption, remarks, headers, footers)
    return _Page(scene, panel, partial(_build_digraph, formatter, values))


def _list_chain_reductions(options: CommandOptions) -> list[Reduction]:
    can_collapse = not options.list_explicit(other for name, other in CONFLICTS if name == "collapse_outer")
    return ["collapse_outer_cells"] if can_collapse and (options.view.unroll or 0) > 2 else []


def draw(subject: Any, *, options: CommandOptions) -> Figure:
    """Draw `subject` as a cell or a chain. The `save_layout` file is attached to the figure as a companion file."""
    if options.view.collapse_outer and not options.view.unroll:
        message = f"{format_option('collapse_outer')} applies to a chain. Add {format_option('unroll', 3)}."
        options = options.remove([skip_or_reject(message, "collapse_outer")])
    context, style = RenderContext(options.appearance, options.view), options.view.style or "olah"
    opened = open_subject(subject, options)
    compose = partial(_compose_page, opened, None if options.view.unroll else read_selected_values(opened))
    scene, panel, build_digraph = fit_cell_figure(context, compose, *_list_chain_reductions(options))
    figure = Figure(scene, build_default_name([opened], "", options.replace(style=style)), [opened], build_digraph)
    if options.view.save_layout:
        from lstm_diagrams.layout.layout_file import check_layout_target, format_layout_file

        assert panel.geometry
        path = Path(os.path.expanduser(options.view.save_layout))
        text = format_layout_file(panel.geometry.layout)
        with attribute_errors("save_layout"):
            check_not_input(path, opened.input_paths)
            check_layout_target(path, text)
        figure.companion_files[path] = text.encode()
        figure.layout_paths = (path,)
    return figure
