"""Select the steps that a network figure draws."""

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.network.structure import Network

DEFAULT_STEP_COUNT = 3
_EXAMPLE_LENGTH = 4  # of a sequence whose length is unknown
_MAX_COLUMNS, _MAX_BIDIRECTIONAL_COLUMNS, _ABBREVIATED_COLUMNS = 7, 5, 5


def select_steps(network: Network, options: CommandOptions) -> Network:
    """Return `network` with the steps that `options` select.

    If `network.has_significant_ends`, an ellipsis replaces the middle steps.
    """
    view, step_count, trace = options.view, network.step_count, network.subject.trace
    is_selected = options.selection.step is not None or options.selection.steps is not None
    shows_ends = not view.folded and (network.has_significant_ends or (not trace and step_count > limits.UNROLL))
    if shows_ends and not step_count and not is_selected:
        step_count = max(network.declared_step_count, view.unroll or 0) or _EXAMPLE_LENGTH
    default_count = 1 if view.folded else step_count if step_count and not trace else DEFAULT_STEP_COUNT
    window, step = _select_window(options, step_count, default_count)
    steps = list(window)
    if shows_ends and not is_selected:
        is_bidirectional = len(network.rows) > len(network.layers)
        count = len(window)
        if not (view.unroll or trace) and step_count > (
            _MAX_BIDIRECTIONAL_COLUMNS if is_bidirectional else _MAX_COLUMNS
        ):
            count = _ABBREVIATED_COLUMNS
        tail_count = min(2, max(1, count - 1))
        steps = [*range(count - tail_count), *range(step_count - tail_count, step_count)]
    if not view.folded and network.readout in ("last", "final"):
        is_final = network.readout == "final"
        steps += [0 if is_final and row.is_backward else step_count - 1 for row in network.layers[-1].rows]
    return network._replace(step_count=step_count, steps=tuple(sorted(set(steps))), step=step)


def _select_window(options: CommandOptions, step_count: int, default_count: int) -> tuple[range, int]:
    """Return the range of steps to draw and the selected step.

    Without the `steps` option, the range ends at the selected step, with its start clamped to 0.
    """
    selection, unroll = options.selection, options.view.unroll
    conflicting = [name for name in ("folded", "unroll", "steps") if options.get_value(name)]
    if len(conflicting) > 1:
        first, second = map(format_option, conflicting[:2])
        raise Error(f"{first} and {second} both select the steps to draw. Provide one of them.", conflicting[1])
    if not step_count:
        if unusable := [name for name in ("step", "steps") if options.get_value(name) is not None]:
            hint = f"Provide {format_option('input')} or {format_option('text')}, or use {format_option('unroll', 3)}"
            raise Error(f"{format_option(unusable[0])} needs an input. {hint}.", unusable[0])
        count = unroll or default_count
        return range(-(count // 2), count - count // 2), 0
    from lstm_diagrams.runtime.validation import resolve_index, resolve_steps

    step = resolve_index(selection.step, step_count, "step")
    if selection.steps is None:
        if unroll and unroll > step_count:
            cause = f"the input has only {step_count} {'step' if step_count == 1 else 'steps'}"
            raise Error(f"{format_option('unroll', unroll)}: {cause}. Draw fewer steps.", "unroll")
        count = unroll or min(default_count, step_count, limits.UNROLL)
        start = max(0, step + 1 - count)
        return range(start, start + count), step
    steps = resolve_steps(selection.steps, step_count)
    if len(steps) > limits.UNROLL:
        cause = f"{format_option('steps')} selects {len(steps):,} steps, more than the limit of {limits.UNROLL}"
        raise Error(f"{cause}. Select at most {limits.UNROLL} steps.", "steps")
    if selection.step is not None and step not in steps:
        window = format_option("steps", slice(steps.start, steps.stop))
        raise Error(
            f"{format_option('step', selection.step)} lies outside {window}. Select a step in that range.", "step"
        )
    return steps, min(step, steps[-1])
