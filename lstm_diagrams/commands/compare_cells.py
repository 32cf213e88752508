"""Draw two cells in one style, with their differences marked in the diagrams and the equations."""

from collections.abc import Sequence, Set
from functools import partial
from typing import Any

from lstm_diagrams.analysis.cell_diff import CellDiff, count_gates, diff_cells
from lstm_diagrams.analysis.parameter_count import (
    count_parameters,
    format_parameter_formula,
    get_extra_widths_by_symbol,
)
from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.captions import (
    create_legend_footer,
    create_token_header,
    format_alt_text,
    format_caption,
    format_remarks,
)
from lstm_diagrams.diagram.cell_panel import LEGEND_ORDER, compute_emphasis, draw_cell_panel, get_max_norm
from lstm_diagrams.diagram.emphasis import Emphasis, Subgraph, collect_equation_nodes, select_focus
from lstm_diagrams.diagram.equation_table import draw_equation_table
from lstm_diagrams.diagram.step_values import StepValues, read_selected_values
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.importers.subjects import SIZE_OPTIONS, Subject, open_subjects, prefix_subject_errors
from lstm_diagrams.ir.activation_keys import list_label_targets
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.memory_structure import TRANSPOSITIONS
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.layout.grid import format_output_terminal, format_state_terminal
from lstm_diagrams.scene.fitting import fit_cell_figure, get_panel_gap, has_stacked_panels
from lstm_diagrams.scene.page_layout import (
    Block,
    arrange_panels,
    compose_page,
    describe_model,
    draw_heading,
    draw_paragraph,
    join_messages,
    stack_vertically,
)
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.signal_names import find_display_name_target
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text

_MAX_LISTED_PARTS = 8  # of the parts that only one cell has
_MIN_HEADER_WIDTH = 20  # of the text above a diagram


def _find_marked_subgraph(formatter: SignalFormatter, other: SignalFormatter, diff: CellDiff) -> Subgraph:
    """Return the subgraph to highlight for `diff`, excluding the output terminal and a shared hidden state's edge."""
    states = diff.states - ({formatter.roles.hidden} if other.roles.hidden in other.cell.states else set())
    terminal_edges = {(state, format_state_terminal(state)) for state in states}
    terminal_edges |= {(signal, format_output_terminal(signal)) for signal in diff.nodes - {formatter.cell.output}}
    return Subgraph(diff.nodes, diff.edges | terminal_edges)


def _extend_term_range(spans: Spans, start: int, end: int, weights: Set[Spans]) -> range:
    """Return the range `start` to `end` of `spans`, extended to include the term's brackets and weight factor."""
    texts = [span.text.strip() for span in spans]
    if end - start > 1 and texts[start - 1] == "(" and texts[end : end + 1] == [")"]:
        start, end = start - 1, end + 1
    if spans[start - 2 : start - 1] in weights and texts[start - 1] not in ("+", "-"):
        start -= 2
    return range(start, end)


def _find_marked_spans(formatter: SignalFormatter, diff: CellDiff) -> dict[str, set[int]]:
    """Return, for each equation, the indices of the spans that stand for nodes or edges in `diff`."""
    cell, notation, marks = formatter.cell, formatter.notation, {}
    weights = {notation.format_symbol(name) for name in cell.parameters}
    for signal in cell.equations:
        left, right = notation.format_equation(signal)
        spans, nodes = (*left, Span("="), *right), collect_equation_nodes(cell, signal)
        marks[signal] = set(range(len(spans))) if signal in diff.nodes else set[int]()
        parts = (diff.nodes & nodes) | {source for source, target in diff.edges if target in nodes - diff.nodes}
        for term in filter(None, map(notation.format_symbol, parts)):
            for start in range(len(left) + 1, len(spans)):
                if spans[start : start + len(term)] == term:
                    marks[signal].update(_extend_term_range(spans, start, start + len(term), weights))
    return marks


def _format_counts(formatter: SignalFormatter) -> Spans:
    """Format the gate and parameter counts. Omit the total for random weights, whose input size is not fixed."""
    context, cell, model = formatter.context, formatter.cell, formatter.subject.model
    sizes = (
        next(
            direction for direction in model.layers[formatter.subject.layer].directions if direction.cell is cell
        ).sizes
        if model
        else {}
    )
    count: list[Span] = [Span(format_parameter_formula(cell, sizes), context.theme.muted, "maths")]
    widths, total = get_extra_widths_by_symbol(cell, sizes), ""
    if model and model.resample_weights:
        widths = {"n": sizes[find_units_signal(cell)], **widths}
    elif model:
        widths = {"n": sizes[find_units_signal(cell)], "d": sizes["x"], **widths}
        total = f" = {count_parameters(cell, sizes=sizes):,}"
    if widths:
        listing = ", ".join(f"{symbol} = {width}" for symbol, width in widths.items())
        count += [Span(f"{total} ", context.theme.muted), Span(f"({listing})", context.theme.muted, "maths")]
    return context.format_message("counts", gates=count_gates(cell), parameters=tuple(count))


def _list_exclusive_roles(formatter: SignalFormatter, other: SignalFormatter, diff: CellDiff) -> list[Spans]:
    """List the memory, named signals and factors that the cell of `formatter` has and that of `other` lacks."""
    cell, roles, parts = formatter.cell, formatter.roles, []
    memories, other_memories = (set(cell_roles.memories) - {cell_roles.hidden} for cell_roles in (roles, other.roles))
    described_signals = {roles.hidden}
    if memories and not other_memories:
        parts.append(
            formatter.context.format_message("own_memory", hidden=formatter.format_symbol(roles.hidden or cell.output))
        )
        described_signals |= memories
    named = [signal for signal in cell.equations if signal in diff.nodes and signal not in described_signals]
    # The intermediate results of a signal that is listed by its name add nothing.
    intermediates = {
        source for signal in named if formatter.format_role_name(signal) for source in cell.ancestors[signal]
    }
    named = [signal for signal in named if formatter.format_role_name(signal) or signal not in intermediates]
    parts += [(*formatter.format_role_name(signal), Span(" "), *formatter.format_symbol(signal)) for signal in named]
    factors = (diff.nodes & roles.factors) - intermediates - set(cell.equations)
    unnamed = (
        signal for signal in cell.nodes if signal in factors and cell.nodes[signal].function not in TRANSPOSITIONS
    )
    return [*parts, *filter(None, map(formatter.format_symbol, unnamed))]


def _list_exclusive_wires(formatter: SignalFormatter, diff: CellDiff) -> list[Spans]:
    """List the edges in `diff` whose target is a layer that both cells have."""
    cell, arrow = formatter.cell, Span(r"\to ", formatter.context.theme.ink, "maths")
    layers = (signal for signal in cell.equations if cell.nodes[signal].terms and signal not in diff.nodes)
    return [
        (*formatter.format_symbol(source), arrow, *formatter.format_symbol(layer))
        for layer in layers
        for source in cell.nodes[layer].inputs
        if (source, layer) in diff.edges and formatter.format_symbol(source)
    ]


def _describe_exclusive_parts(formatter: SignalFormatter, other: SignalFormatter, diff: CellDiff) -> Spans:
    """Describe the parts absent from the cell of `other`: by role if possible, else by edge, else by symbol."""
    symbols = (formatter.format_symbol(signal) for signal in formatter.cell.nodes if signal in diff.nodes)
    parts = (
        _list_exclusive_roles(formatter, other, diff)
        or _list_exclusive_wires(formatter, diff)
        or list(filter(None, symbols))
    )
    if formatter.is_anonymous or not parts:
        return ()
    return formatter.context.format_message(
        "only_here", parts=join_messages(formatter.context, parts[:_MAX_LISTED_PARTS])
    )


def _draw_cell_heading(context: RenderContext, formatter: SignalFormatter, number: int, has_values: bool) -> Block:
    """Draw the cell's name (`number` if anonymous), and a model description unless the caption includes it."""
    if formatter.is_anonymous:
        return draw_heading(context, context.format_message(f"cell_{number}", context.theme.ink, True))
    title = (Span(formatter.cell.name, context.theme.ink, "bold"),)
    if has_values or context.view.show_weights or formatter.subject.name == formatter.cell.name:
        return draw_heading(context, title)
    model = join_messages(context, describe_model(context, formatter.subject))
    return draw_heading(context, title, tuple(span._replace(colour=context.theme.muted) for span in model))


def _create_formatter(context: RenderContext, subject: Subject, other: Subject) -> SignalFormatter:
    """Return a formatter for `subject` without the labels exclusive to `other`. Raise if a label matches neither."""
    names_by_cell = [{name.replace(" ", "") for name in list_label_targets(side.cell)} for side in (subject, other)]
    labels = {
        name: text
        for name, text in context.appearance.label.items()
        if name.replace(" ", "") not in names_by_cell[1] - names_by_cell[0]
    }
    display_names, callouts = (
        {
            name: text
            for name, text in texts.items()
            if find_display_name_target(subject.cell, name) or not find_display_name_target(other.cell, name)
        }
        for texts in (context.appearance.display_name, context.view.callout)
    )
    appearance = context.appearance._replace(label=labels, display_name=display_names)
    view = context.view._replace(focus=(), callout=callouts)
    return SignalFormatter(context.replace_options(appearance, view), subject)


def _find_focused_subgraphs(cells: list[Cell], names: tuple[str, ...]) -> list[Subgraph | None]:
    """Return the subgraph that `names` select in each of `cells`; raise if a name matches no cell."""
    names_by_cell: list[list[str]] = [[], []]
    for name in names:
        errors = []
        for cell, cell_names in zip(cells, names_by_cell, strict=True):
            try:
                select_focus(cell, [name])
                cell_names.append(name)
            except Error as error:
                errors.append(error)
        if len(errors) == len(cells):
            raise errors[0]
    return [
        (select_focus(cell, cell_names) or Subgraph()) if names else None
        for cell, cell_names in zip(cells, names_by_cell, strict=True)
    ]


def _compose_scene(
    arguments: Sequence[Any],
    subjects: Sequence[Subject],
    cell_values: Sequence[StepValues | None],
    context: RenderContext,
) -> Scene:
    """Compose the page of two `subjects`, which were opened from `arguments`."""
    (a, b), style = subjects, context.view.style or "olah"
    formatters, diffs = (_create_formatter(context, a, b), _create_formatter(context, b, a)), diff_cells(a.cell, b.cell)
    panels, keys, texts, disc_number, top_margins = [], set[str](), [], 1, []
    min_header_width = min(_MIN_HEADER_WIDTH, context.available_width / (1 if has_stacked_panels(context) else 2.2))
    max_norm = max(map(get_max_norm, formatters, cell_values))
    for index, highlighted in enumerate(_find_focused_subgraphs([a.cell, b.cell], context.view.focus)):
        formatter, other, diff = formatters[index], formatters[1 - index], diffs[index]
        with prefix_subject_errors(arguments[index], 2):
            values = cell_values[index]
            emphasis = Emphasis(
                highlighted,
                _find_marked_subgraph(formatter, other, diff),
                compute_emphasis(formatter, values, max_norm).gradient_levels,
            )
            cell_panel = draw_cell_panel(formatter, style, values, emphasis, has_stacked_panels(context), disc_number)
        disc_number += cell_panel.disc_count
        top_margins.append(cell_panel.top_margin)
        step_values, width = [values] if values else [], max(cell_panel.block.width, min_header_width)
        exclusive_parts = _describe_exclusive_parts(formatter, other, diff)
        lines = [
            exclusive_parts,
            () if formatter.is_anonymous else _format_counts(formatter),
            format_caption(formatter, step_values),
            format_remarks(formatter, step_values),
        ]
        header_blocks = [
            _draw_cell_heading(context, formatter, index + 1, bool(step_values)),
            *(draw_paragraph(context, line, TEXT_SIZE, width) for line in lines),
        ]
        header_blocks += [header(width) for header in create_token_header(formatter, step_values)]
        panel = [stack_vertically(header_blocks, 0.15, 0), cell_panel.block]
        if context.view.equations is not False and not formatter.is_anonymous:
            panel.append(
                draw_equation_table(
                    formatter,
                    width if context.page_width else 0,
                    values,
                    highlighted=highlighted,
                    marks=_find_marked_spans(formatter, diff),
                )
            )
        bar_chart_legends = (
            create_legend_footer(formatter, [], values, False)
            if values and values.unit_count > MAX_PRINTED_UNITS
            else []
        )
        panels.append([*panel, stack_vertically([footer(width) for footer in bar_chart_legends], 0)])
        keys.update(cell_panel.legend_keys)
        texts.append(format_alt_text(formatter, style, values))
        if exclusive_parts:
            texts.append(to_plain_text(exclusive_parts))
        if qualifiers := format_remarks(formatter, step_values):
            texts.append(to_plain_text(qualifiers))
    for panel, top_margin in zip(panels, top_margins, strict=True):
        if (offset := max(top_margins) - top_margin) and not has_stacked_panels(context):  # align the two cells
            panel[1] = Block(panel[1].width, panel[1].height + offset, [panel[1].move_to(0, offset)])
    has_differences = any(diff.nodes or diff.edges for diff in diffs)
    entries = [key for key in LEGEND_ORDER if key in keys]
    if a.selection.gradients or b.selection.gradients:
        entries.insert(0, "gradient")
    footers = create_legend_footer(formatters[0], ["differs", *entries] if has_differences else entries, None, True)
    if not has_differences:
        footers.append(lambda width: draw_paragraph(context, context.format_message("same_wiring"), TEXT_SIZE, width))
    title_text = context.messages("a_cell") if context.appearance.anonymous else f"{a.name} / {b.name}"
    return compose_page(
        context,
        arrange_panels(panels, has_stacked_panels(context), 0, get_panel_gap(context)),
        title_text,
        " ".join(texts),
        footers=footers,
    )


def compare_cells(first: Any, second: Any, options: CommandOptions) -> Figure:
    """Return the figure that compares the cells of the subjects `first` and `second`."""
    context = RenderContext(options.appearance, options.view)
    a, b = open_subjects((first, second), options, uses=SIZE_OPTIONS)
    cell_values = []
    for argument, subject in ((first, a), (second, b)):
        with prefix_subject_errors(argument, 2):
            cell_values.append(read_selected_values(subject))
    scene = fit_cell_figure(context, partial(_compose_scene, (first, second), (a, b), cell_values), "stack_panels")
    return Figure(scene, build_default_name([a, b], "", options), [a, b])
