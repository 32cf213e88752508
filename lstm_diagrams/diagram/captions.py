"""The text around a cell's panel: its caption, remarks, alt text and legend."""

from collections.abc import Callable, Iterable, Sequence

from lstm_diagrams.diagram.collapsing import select_collapsed_cell
from lstm_diagrams.diagram.legend import create_legend
from lstm_diagrams.diagram.legend_keys import SECONDARY_KEYS, UNFAMILIAR_KEYS, list_value_keys
from lstm_diagrams.diagram.loss import describe_loss
from lstm_diagrams.diagram.step_values import StepValues, append_value
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.scene.page_layout import Block, describe_model, describe_weights, join_messages
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import to_plain_text


def format_caption(formatter: SignalFormatter, step_values: Sequence[StepValues], has_prediction: bool = True) -> Spans:
    """Return the caption, which names the model, the steps and the unit of `step_values`."""
    context, subject, ink = formatter.context, formatter.subject, formatter.context.theme.ink
    parts = [] if formatter.is_anonymous else describe_model(context, subject)
    if subject.trace is None or not step_values:
        if context.view.collapse_outer and context.appearance.title is None:
            return join_messages(
                context, [*parts, context.format_message("chain_steps", ink, steps=context.view.unroll)]
            )
        return join_messages(context, parts) if context.view.show_weights else ()
    steps, step_count, values = [values.step for values in step_values], subject.trace.steps, step_values[0]
    if len(steps) == step_count > 1:
        parts.append(context.format_message("step_count", ink, steps=step_count))
    elif len(steps) > 1:
        parts.append(context.format_message("steps_of", ink, first=steps[0], last=steps[-1], top=step_count - 1))
    else:
        parts.append(
            context.format_message("step_of" if step_count > 1 else "only_step", ink, step=steps[0], top=step_count - 1)
        )
    if values.unit_count > MAX_PRINTED_UNITS:
        parts.append(context.format_message("unit_of", ink, unit=values.unit, top=values.unit_count - 1))
    if has_prediction and not formatter.is_anonymous:
        from lstm_diagrams.diagram.prediction import describe_prediction

        parts.append(describe_prediction(context, subject.trace, steps[-1]))
    return join_messages(context, parts)


def format_remarks(formatter: SignalFormatter, step_values: Sequence[StepValues]) -> Spans:
    """Return the sentences that qualify the values: the weights' origin, the loss and the choice of unit."""
    context = formatter.context
    values, parts = step_values[0] if step_values else None, describe_weights(context, formatter.subject)
    if context.view.show_weights:
        from lstm_diagrams.diagram.unit_weights import format_weight_remarks

        parts += format_weight_remarks(formatter, values)
    if values is None:
        return join_messages(context, parts, "space") if context.view.show_weights else ()
    if values.is_gradient:
        parts += [context.format_message("gradient_values"), describe_loss(context, formatter.subject)]
    if values.unit_count > MAX_PRINTED_UNITS and values.is_unit_automatic:
        parts.append(
            context.format_message(
                "picked_memory" if formatter.roles.memories and not formatter.is_anonymous else "picked_state"
            )
        )
    return join_messages(context, parts, "space")


def create_token_header(
    formatter: SignalFormatter, step_values: Sequence[StepValues]
) -> list[Callable[[float], Block]]:
    """Return the header that marks the steps of `step_values` among the input's tokens, if it has any."""
    trace = formatter.subject.trace
    if trace is None or not trace.tokens or not step_values:
        return []
    from lstm_diagrams.diagram.token_row import draw_token_row

    tokens, steps = trace.tokens, [values.step for values in step_values]
    return [lambda width: draw_token_row(formatter.context, tokens, range(min(steps), max(steps) + 1), width)]


def format_alt_text(formatter: SignalFormatter, style: str, values: StepValues | None = None) -> str:
    """Return the alt text of one cell in `style`, or in two styles such as "paper,olah", with its callouts."""
    cell_text = _describe_cell(formatter, style, values)
    if not formatter.context.view.callout:
        return cell_text
    from lstm_diagrams.diagram.callouts import list_callout_sentences

    return " ".join([cell_text, *list_callout_sentences(formatter)])


def _describe_cell(formatter: SignalFormatter, style: str, values: StepValues | None) -> str:
    context, cell, messages = formatter.context, formatter.cell, formatter.context.messages
    if formatter.is_anonymous:
        return messages("alt_anonymous", style=f"A{messages('comma')}B" if "," in style else messages(f"style_{style}"))
    if context.view.overview:
        from lstm_diagrams.diagram.overview import format_overview_alt_text

        return format_overview_alt_text(formatter, style, values)
    parts = []
    for signal in cell.equations:
        left, right = (to_plain_text(side) for side in formatter.notation.format_equation(signal))
        text = " ".join(filter(None, (to_plain_text(formatter.format_role_name(signal)), f"{left} = {right}")))
        parts.append(append_value(text, formatter.notation.get_left_signal(signal), values))
    style_keys = ["both"] if style == "olah,paper" else style.split(",")
    style_names = messages("comma").join(messages(f"style_{key}") for key in style_keys)
    return messages("alt_cell", name=cell.name, style=style_names, equations="; ".join(parts))


def _list_signals_with_values(formatter: SignalFormatter) -> Iterable[str]:
    """List the signals that have a value label."""
    if not formatter.context.view.overview:
        return dict.fromkeys(node.signal for node in select_collapsed_cell(formatter).nodes.values())
    from lstm_diagrams.diagram.overview import list_overview_signals

    return list_overview_signals(formatter)


def create_legend_footer(
    formatter: SignalFormatter, keys: Sequence[str], values: StepValues | None, has_full_legend: bool
) -> list[Callable[[float], Block]]:
    """Return the legend footer.

    It lists all `keys` if requested or `has_full_legend`, otherwise only those that explain `values`.
    """
    context = formatter.context
    if context.appearance.legend is False:
        return []
    default_keys = () if set(keys).isdisjoint(UNFAMILIAR_KEYS) else (*UNFAMILIAR_KEYS, *SECONDARY_KEYS)
    entries = [key for key in keys if context.appearance.legend or has_full_legend or key in default_keys]
    if values is None:
        return [create_legend(context, entries)] if entries else []
    value_keys, placeholders = list_value_keys(
        formatter, values, [*_list_signals_with_values(formatter)], bool(entries)
    )
    return [create_legend(context, entries + value_keys, **placeholders)] if entries or value_keys else []
