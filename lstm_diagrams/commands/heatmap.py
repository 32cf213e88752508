"""Signals over time: every unit as a raster, or one unit as lines and coloured text."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from lstm_diagrams.charts.axes import (
    add_margins,
    describe_unit_order,
    draw_colour_bar,
    format_signal,
    format_signal_role,
)
from lstm_diagrams.charts.coloured_text import draw_coloured_text
from lstm_diagrams.charts.downsampling import clip_infinities
from lstm_diagrams.charts.extra_series import draw_extra_series
from lstm_diagrams.charts.heatmap_panel import allocate_row_bands, draw_heatmap_panel
from lstm_diagrams.charts.input_gradient import compute_input_gradient, draw_input_gradient
from lstm_diagrams.charts.line_plot import draw_line_panel
from lstm_diagrams.charts.time_axis import MIN_ROTATED_PITCH, TimeAxis
from lstm_diagrams.charts.unit_order import has_same_units, rank_units
from lstm_diagrams.charts.unit_values import create_unit_scale, describe_reduction, reduce_to_units
from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import CommandOptions, Selection
from lstm_diagrams.diagram.input_names import list_input_names
from lstm_diagrams.diagram.loss import describe_loss
from lstm_diagrams.diagram.prediction import describe_prediction
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.trace import DirectionTrace
from lstm_diagrams.runtime.validation import resolve_index, resolve_steps
from lstm_diagrams.scene.fitting import fit_chart
from lstm_diagrams.scene.page_layout import (
    Block,
    compose_page,
    describe_model,
    describe_weights,
    draw_paragraph,
    join_messages,
    stack_vertically,
)
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import to_plain_text

_MAX_LISTED_UNITS = 128  # ranked units without a row label that the footnote lists
_GRADIENT_PANELS = 4  # the number of signals whose height the input's gradient takes
_TOKENS_THAT_FIT = 90  # on the axis, whatever their length


class _Content(NamedTuple):
    panels: list[Block]
    units: Spans  # for the caption
    remarks: list[Spans]
    alt: list[Spans]
    footnote: Spans = ()


def heatmap(subject: Any, *, options: CommandOptions) -> Figure:
    """Draw the signals of `subject` by step and unit. With `unit`, draw line plots and colour the tokens by value."""
    if options.selection.sort and options.selection.unit is not None:
        message = f"{format_option('sort')} orders all units, but {format_option('unit')} shows one. Omit either."
        options = options.remove([skip_or_reject(message, "sort", "unit")])
    context, opened = RenderContext(options.appearance, options.view), open_subject(subject, options, run=True)
    return fit_chart(context, partial(_draw_figure, opened, options))


def _draw_figure(opened: Subject, options: CommandOptions, context: RenderContext) -> Figure:
    assert opened.trace is not None
    trace, tokens, formatter = opened.selected_trace, opened.trace.tokens, SignalFormatter(context, opened)
    signals, primary_signal = _select_signals(trace, opened.selection)
    steps = resolve_steps(opened.selection.steps, trace.steps)
    axis = TimeAxis(context, steps, tokens, stretch=opened.selection.unit is None, resets=_list_resets(opened))
    if opened.selection.unit is None:
        content = _draw_all_units(formatter, trace, axis, signals, primary_signal)
    else:
        unit = resolve_index(opened.selection.unit, trace.sizes[primary_signal], "unit")
        content = _draw_single_unit(formatter, trace, axis, signals, primary_signal, unit, _get_text_tokens(opened))
    content = _add_series(context, opened, axis, content)
    step_phrase, prediction = (
        _describe_steps(context, steps, trace.steps),
        describe_prediction(context, opened.trace, steps[-1]),
    )
    caption = join_messages(context, [*describe_model(context, opened), content.units, step_phrase, prediction])
    direction_remarks = [context.format_message("runs_leftward")] if trace.is_backward else []
    remarks = [*content.remarks, *direction_remarks, *describe_weights(context, opened)]
    if axis.reset_positions:
        remarks.append(context.format_message("reset_lines"))
    scene = compose_page(
        context,
        add_margins(stack_vertically([stack_vertically(content.panels, 0.4, 0), axis.draw_axis()], 0.04, 0)),
        context.messages("heatmap_title", name=opened.name),
        to_plain_text(join_messages(context, content.alt, "space")),
        caption,
        join_messages(context, remarks, "space"),
        footers=[lambda width: draw_paragraph(context, content.footnote, TEXT_SIZE, width)._replace(width=width)],
    )
    figure = Figure(scene, build_default_name([opened], "heatmap", options), [opened])
    if axis.has_hidden_tokens and options.selection.unit is None:
        count = min(_TOKENS_THAT_FIT, int(axis.width / MIN_ROTATED_PITCH)) if context.page_width else _TOKENS_THAT_FIT
        hint = format_option("steps", slice(axis.steps.start, axis.steps.start + count))
        figure.notes += (f"{len(axis.steps):,} tokens do not fit the axis. Choose fewer, such as {hint}.",)
    return figure


def _add_series(context: RenderContext, subject: Subject, axis: TimeAxis, content: _Content) -> _Content:
    """Return `content` under the panels of the input's gradient and of the user's own series."""
    trace, panels, remarks = subject.trace, list[Block](), list[Spans]()
    assert trace is not None
    if subject.selection.gradients:
        source = compute_input_gradient(subject)
        # A convolution or a pooling layer gives the model's input other steps than the cell's.
        input_axis = (
            axis if len(source.gradient) == trace.steps else TimeAxis(context, range(len(source.gradient)), None)
        )
        panels, findings = draw_input_gradient(context, input_axis, source)
        panels.append(input_axis.draw_axis())
        remarks = [describe_loss(context, subject), *findings]
    names = trace.model_input_names or trace.input_names or ()
    panels += [
        draw_extra_series(context, axis, str(name), value, trace.kept_steps, names)
        for name, value in subject.selection.extra_series.items()
    ]
    return content._replace(
        panels=[*panels, *content.panels], remarks=[*remarks, *content.remarks], alt=[*content.alt, *remarks]
    )


def _list_resets(subject: Subject) -> list[float]:
    """Return the boundaries, halfway between two steps, at which the selected direction's state is reset."""
    assert subject.model is not None
    directions = subject.model.layers[subject.layer].directions
    direction = next(candidate for candidate in directions if candidate.is_backward == subject.is_backward)
    return [step + (0.5 if direction.is_backward else -0.5) for step in sorted(direction.resets)]


def _get_text_tokens(subject: Subject) -> Sequence[str]:
    """Return the tokens of `subject` if they are text rather than table row labels, dates or numbers."""
    assert subject.trace is not None
    tokens, vocabulary = subject.trace.tokens or (), subject.trace.model.vocabulary or {}
    is_text = any(token in vocabulary or not any(map(str.isdigit, token)) for token in tokens)
    return tokens if is_text and subject.input_options.input is None else ()


def _select_signals(trace: DirectionTrace, selection: Selection) -> tuple[list[str], str]:
    """Return the signals to show, and the primary signal: the memory if it is among them, else the first."""
    cell, memory = trace.cell, find_units_signal(trace.cell)
    if selection.signals:
        signals = list(dict.fromkeys(map(trace.resolve_name, selection.signals)))
        return signals, memory if memory in signals else signals[0]
    roles = find_roles(cell)
    signals = [name for name in cell.equations if roles.get_role(name) or name in (*cell.states, *cell.results)]
    if selection.gradients:  # the input's panels take the place of all signals but the memory
        return [memory], memory
    if selection.unit is not None:
        scalar_gates = {name for name in roles.factors if trace.sizes[name] == 1}
        signals = [name for name in signals if name in scalar_gates or has_same_units(trace, name, memory)]
    return signals, memory


def _describe_steps(context: RenderContext, steps: range, step_count: int) -> Spans:
    ink = context.theme.ink
    if len(steps) == step_count:
        return context.format_message("one_step" if step_count == 1 else "step_count", ink, steps=step_count)
    if len(steps) == 1:
        return context.format_message("step_of", ink, step=steps[0], top=step_count - 1)
    return context.format_message("steps_of", ink, first=steps[0], last=steps[-1], top=step_count - 1)


def _describe_range(formatter: SignalFormatter, signal: str, values: Array) -> Spans:
    low, high = (format_value(float(value), small=True) for value in (values.min(), values.max()))
    symbols = join_messages(
        formatter.context, [format_signal_role(formatter, signal), format_signal(formatter, signal)], "space"
    )
    return formatter.context.format_message("signal_range", signal=symbols, low=low, high=high)


def _prefix_remarks(context: RenderContext, symbols_by_remark: Mapping[Spans, Sequence[Spans]]) -> list[Spans]:
    """Prefix each remark with the symbols of the signals to which it applies."""
    return [
        context.format_message("said_of", names=join_messages(context, symbols), words=remark)
        for remark, symbols in symbols_by_remark.items()
    ]


def _select_unit(trace: DirectionTrace, signal: str, unit: int, steps: slice | None) -> Array:
    """Return the values of `signal` at index `unit` as a (steps, entries) array. A scalar signal is broadcast."""
    width = trace.sizes[signal]
    if unit >= width > 1:
        cause = f"{format_option('unit', unit)}: {signal} is only {width} wide"
        raise Error(f"{cause}. Remove it from {format_option('signals')}.", option="unit")
    values = trace.window(signal, steps)
    return values[:, min(unit, width - 1)].reshape(len(values), -1).copy()


def _draw_all_units(
    formatter: SignalFormatter, trace: DirectionTrace, axis: TimeAxis, signals: Sequence[str], primary_signal: str
) -> _Content:
    context, selection = formatter.context, formatter.subject.selection
    order = rank_units(trace, primary_signal, selection.sort, selection.steps) if selection.sort else None
    panels, alt, unlabelled_units = [], [context.format_message("heatmap_alt")], list[int]()
    scales, symbols_by_reduction = {}, dict[Spans, list[Spans]]()
    for signal in signals:
        values = trace.window(signal, selection.steps)
        scales[signal] = create_unit_scale(formatter, signal, values)
        alt.append(_describe_range(formatter, signal, values))
        if reduction := describe_reduction(formatter, signal, values):
            symbols_by_reduction.setdefault(reduction, []).append(format_signal(formatter, signal))
    panel_count = len(signals) + len(selection.extra_series) + (_GRADIENT_PANELS if selection.gradients else 0)
    signals_by_group_size: dict[int, list[Spans]] = {}
    for signal, scale in scales.items():
        ranked_units = order.units if order and has_same_units(trace, signal, primary_signal) else None
        row_names = list_input_names(context, formatter.subject, signal)
        rows = allocate_row_bands(
            ranked_units or range(trace.sizes[signal]), panel_count, bool(ranked_units), row_names
        )
        bar = draw_colour_bar(context, scale, list(scales.values()))
        values = reduce_to_units(trace.cell, signal, trace.window(signal, selection.steps))
        panels.append(draw_heatmap_panel(formatter, axis, signal, values, scale, bar, rows))
        signals_by_group_size.setdefault(rows[-1].group_size, []).append(format_signal(formatter, signal))
        unlabelled_units = list(rows[1].units) if len(rows) > 1 else unlabelled_units
    has_only_names = all(list_input_names(context, formatter.subject, signal) for signal in signals)
    remarks = [] if has_only_names else [context.format_message("rows_are_units")]
    remarks += _prefix_remarks(context, symbols_by_reduction)
    if order:
        remarks.append(describe_unit_order(formatter, order))
        alt.append(context.format_message("first_units", units=", ".join(map(str, order.units[:5]))))
    if axis.group_size > 1:
        remarks.append(context.format_message("sampled_steps", count=axis.group_size))
    for group_size, symbols in signals_by_group_size.items():
        if group_size > 1:
            remark = context.format_message("sampled_units", count=group_size)
            remarks.append(
                context.format_message("said_of", names=join_messages(context, symbols), words=remark)
                if len(signals_by_group_size) > 1
                else remark
            )
    footnote = (
        context.format_message("other_rows", units=", ".join(map(str, unlabelled_units))) if unlabelled_units else ()
    )
    if len(unlabelled_units) > _MAX_LISTED_UNITS:
        footnote = context.format_message("many_other_rows", units=len(unlabelled_units))
    unit_count = trace.sizes[primary_signal]
    units = context.format_message("one_unit" if unit_count == 1 else "unit_count", context.theme.ink, units=unit_count)
    return _Content(panels, units, remarks, alt, footnote)


def _draw_single_unit(
    formatter: SignalFormatter,
    trace: DirectionTrace,
    axis: TimeAxis,
    signals: Sequence[str],
    primary_signal: str,
    unit: int,
    tokens: Sequence[str],
) -> _Content:
    context = formatter.context
    series = {signal: _select_unit(trace, signal, unit, formatter.subject.selection.steps) for signal in signals}
    panels, symbols_by_remark = [], dict[Spans, list[Spans]]()
    for signal, values in series.items():
        if values.shape[1] == 1:
            panels.append(draw_line_panel(formatter, axis, signal, clip_infinities(values[:, 0]), len(signals)))
            continue
        scale, rows = (
            create_unit_scale(formatter, signal, values),
            allocate_row_bands(range(values.shape[1]), len(signals)),
        )
        panels.append(draw_heatmap_panel(formatter, axis, signal, values, scale, draw_colour_bar(context, scale), rows))
        sentences = [context.format_message("rows_are_entries", count=values.shape[1], unit=unit)]
        if rows[0].group_size > 1:
            sentences.append(context.format_message("sampled_units", count=rows[0].group_size))
        if axis.group_size > 1:
            sentences.append(context.format_message("sampled_steps", count=axis.group_size))
        symbols_by_remark.setdefault(join_messages(context, sentences, "space"), []).append(
            format_signal(formatter, signal)
        )
    alt = [
        context.format_message("lines_alt"),
        *(_describe_range(formatter, signal, values) for signal, values in series.items()),
    ]
    remarks = _prefix_remarks(context, symbols_by_remark)
    if axis.group_size > 2:
        remarks += [context.format_message("thinned_lines", count=axis.group_size), context.format_message("mean_line")]
    # One colour cannot show a matrix's row, so the text takes that of the last vector, such as h.
    vectors = [signal for signal, values in series.items() if values.shape[1] == 1]
    if tokens and vectors:
        text_signal = primary_signal if primary_signal in vectors else vectors[-1]
        text, visible_steps = draw_coloured_text(
            formatter, text_signal, tokens, axis, clip_infinities(series[text_signal][:, 0])
        )
        panels.insert(0, text)
        if visible_steps != axis.steps:
            remarks.append(context.format_message("text_cut", last=visible_steps[-1]))
    return _Content(
        panels,
        context.format_message("unit_of", context.theme.ink, unit=unit, top=trace.sizes[primary_signal] - 1),
        remarks,
        alt,
    )
