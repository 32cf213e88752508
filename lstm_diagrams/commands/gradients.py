"""How much of the output's gradient reaches each earlier step, for one subject or several."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from lstm_diagrams.charts.axes import add_margins, format_signal, format_tick
from lstm_diagrams.charts.log_plot import Curve, draw_curve_legend, draw_log_plot, get_style_colours
from lstm_diagrams.charts.time_axis import TimeAxis, has_word_tokens
from lstm_diagrams.commands.gradient_runs import GradientRun, open_gradient_runs
from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.loss import describe_loss, get_loss_step, get_loss_trace
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.runtime.validation import resolve_steps
from lstm_diagrams.scene.fitting import fit_chart
from lstm_diagrams.scene.page_layout import (
    compose_page,
    describe_model,
    describe_weights,
    draw_paragraph,
    join_messages,
    stack_vertically,
)
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text

_MAX_QUOTED_LENGTH = 80  # characters of an input's text or file name


def gradients(*subjects: Any, options: CommandOptions) -> Figure:
    """Plot, on a log scale, the norm of the gradient that reaches each step's state from the last output."""
    if not 0 < len(subjects) <= limits.CURVES:
        raise Error(
            f"gradients: expected a subject count from 1 to the limit of {limits.CURVES}, got {len(subjects)}. "
            "Example: rnn lstm gru."
        )
    context, runs = RenderContext(options.appearance, options.view), open_gradient_runs(subjects, options)
    return fit_chart(context, partial(_draw_figure, runs, options))


def _draw_figure(runs: Sequence[GradientRun], options: CommandOptions, context: RenderContext) -> Figure:
    names = _list_run_names(context, runs)
    curves: list[Curve] = []
    for index, (run, name) in enumerate(zip(runs, names, strict=True)):
        curves += _create_curves(context, run, name, index, len(runs) == 1)
    tokens = {run.trace.tokens for run in runs}
    steps = resolve_steps(options.selection.steps, max(run.trace.steps for run in runs))
    axis = TimeAxis(context, steps, tokens.pop() if len(tokens) == 1 else None)
    plot = add_margins(
        stack_vertically(
            [draw_log_plot(context, axis, curves, context.format_message("gradient_axis")), axis.draw_axis()], 0, 0
        )
    )
    keys = [] if options.appearance.legend is False else [draw_curve_legend(context, curves, plot.width)]
    footnote = join_messages(context, _build_footnote(context, runs, names, curves, axis), "space")
    alt = [
        context.format_message("gradients_alt"),
        *(_describe_curve_ends(context, curve, steps) for curve in curves),
        footnote,
    ]
    scene = compose_page(
        context,
        stack_vertically([*keys, plot], 0.1, 0),
        context.messages("gradients_title"),
        " ".join(to_plain_text(words) for words in alt if words),
        ()
        if options.appearance.title is not None
        else context.format_message("gradients_title", context.theme.ink, True),
        footers=[lambda width: draw_paragraph(context, footnote, TEXT_SIZE, width)._replace(width=width)],
    )
    opened = [run.subject for run in runs]
    return Figure(scene, build_default_name(opened, "gradients", options), opened)


def _list_run_names(context: RenderContext, runs: Sequence[GradientRun]) -> list[str]:
    """Return a name for each run. Duplicate names are numbered by position."""
    names = [describe_model(context, run.subject)[0][0].text for run in runs]
    return [f"{name} ({index + 1})" if names.count(name) > 1 else name for index, name in enumerate(names)]


def _create_curves(
    context: RenderContext, run: GradientRun, name: str, index: int, is_only_run: bool
) -> Iterator[Curve]:
    """Yield the curve of a run's memory, or else of its hidden state. If `is_only_run`, add its other states."""
    subject, muted = run.subject, context.theme.muted
    formatter, direction_trace, primary_signal = (
        SignalFormatter(context, subject),
        get_loss_trace(subject),
        find_units_signal(subject.cell),
    )
    other_states = (
        [state for state in subject.cell.states if state not in ("x", primary_signal)]
        if is_only_run and not run.baseline
        else []
    )
    for offset, signal in enumerate([primary_signal, *other_states][: limits.CURVES]):
        size = direction_trace.sizes[signal]
        parts = [
            join_messages(
                context,
                [formatter.format_role_name(signal) if is_only_run else (), format_signal(formatter, signal)],
                "space",
            ),
            *describe_model(context, subject)[1:],
        ]
        parts.append(context.format_message("one_unit" if size == 1 else "unit_count", units=size))
        words = tuple(span._replace(colour=muted) for span in join_messages(context, parts))
        hue = formatter.get_colours(signal) if other_states else get_style_colours(context, index)
        curve = Curve(
            direction_trace.gradient_log_norms(signal), get_loss_step(subject), name, signal, words, hue, index + offset
        )
        if run.baseline is None:
            yield curve
            continue
        bias_description = context.format_message(
            "with_forget_bias", bias=format_tick(subject.model_options.forget_bias or 0)
        )
        yield curve._replace(description=join_messages(context, [words, bias_description]))
        logs = get_loss_trace(subject._replace(trace=run.baseline)).gradient_log_norms(signal)
        yield curve._replace(log_norms=logs, description=context.format_message("with_random_bias"), is_dashed=True)


def _build_footnote(
    context: RenderContext, runs: Sequence[GradientRun], names: Sequence[str], curves: Sequence[Curve], axis: TimeAxis
) -> list[Spans]:
    """Describe the loss, weights and input of `runs`. A sentence specific to some runs includes their `names`."""
    descriptions = [_describe_run(context, run, axis.steps) for run in runs]
    sentences = []
    for topic in zip(*descriptions, strict=True):
        for sentence in filter(None, dict.fromkeys(topic)):
            run_names = [name for name, run_sentence in zip(names, topic, strict=True) if run_sentence == sentence]
            attributed = context.format_message(
                "said_of", names=context.messages("comma").join(run_names), words=sentence
            )
            sentences.append(sentence if len(run_names) == len(runs) else attributed)
    if any(-math.inf in curve.log_norms[axis.steps.start : axis.steps.stop] for curve in curves):
        sentences.append(context.format_message("zero_row"))
    if axis.group_size > 2:
        sentences.append(context.format_message("thinned_lines", count=axis.group_size))
    return sentences


def _quote_text(run: GradientRun, text: str, steps: range) -> str:
    """Return the part of the input `text` that `steps` covers, so that the figure omits the rest."""
    tokens = run.trace.tokens or ()
    if steps.start == 0 and steps.stop >= run.trace.steps:
        return " ".join(text.split())
    excerpt = (" " if has_word_tokens(tokens) else "").join(tokens[steps.start : steps.stop])
    prefix, suffix = "…" if steps.start else "", "…" if steps.stop < len(tokens) else ""
    return prefix + " ".join(excerpt.split()) + suffix


def _describe_run(context: RenderContext, run: GradientRun, steps: range) -> list[Spans]:
    data, model = run.subject.input_options, run.trace.model
    weights = [
        context.format_message("own_weights") if model.seed is None else (),
        *describe_weights(context, run.subject),
    ]
    input_text = (
        os.path.basename(data.input)
        if run.input_message_key == "input_file"
        else _quote_text(run, data.text or "", steps)
    )
    name = context.typesetter.make_printable(input_text[:_MAX_QUOTED_LENGTH]).replace("␣", " ") + (
        "…" if len(input_text) > _MAX_QUOTED_LENGTH else ""
    )
    shape = " × ".join(map(str, run.trace.layers[0]["x"].shape))
    source = context.format_message(run.input_message_key, seed=run.input_seed, name=name, shape=shape)
    return [describe_loss(context, run.subject), join_messages(context, weights, "space"), source]


def _describe_curve_ends(context: RenderContext, curve: Curve, steps: range) -> Spans:
    """Describe the first and last value of `curve` within `steps`."""
    curve_steps = steps[: max(0, len(curve.log_norms) - steps.start)]
    if not curve_steps:
        return ()
    start, end = (_format_from_log10(float(curve.log_norms[step])) for step in (curve_steps[0], curve_steps[-1]))
    name = (Span(curve.name + " "), *curve.description)
    return context.format_message(
        "curve_ends", name=name, start=start, first=curve_steps[0], end=end, last=curve_steps[-1]
    )


def _format_from_log10(log: float) -> str:
    """Format a number from its base-10 logarithm, since it may overflow a float."""
    if math.isinf(log):
        return "∞" if log > 0 else "0"
    digits, _, carry = f"{10 ** (log % 1):.1e}".partition("e")
    power = math.floor(log) + int(carry)
    return (f"{digits}e{power}" if power else digits).replace("-", "−")
