"""Run the subjects of a gradient plot, each with its applicable options and an input."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.importers.loader import load_model
from lstm_diagrams.importers.subjects import Subject, open_subjects, prefix_subject_errors
from lstm_diagrams.runtime.trace import Trace

_DEFAULT_STEP_COUNT = 100


class GradientRun(NamedTuple):
    """One subject's trace, with the key of the message that describes its input."""

    subject: Subject
    trace: Trace
    input_message_key: str
    input_seed: int  # of a random input
    baseline: Trace | None  # with --forget-bias: the same run without it


def open_gradient_runs(subjects: Sequence[Any], options: CommandOptions) -> list[GradientRun]:
    """Open and run each subject. A subject without an input gets a seeded random one."""
    opened_subjects = open_subjects(subjects, options, weights=True, uses=["seed"])
    lengths = [opened_subject.trace.steps for opened_subject in opened_subjects if opened_subject.trace is not None]
    if options.model.seed is not None and all(
        opened_subject.model_options.seed is None and opened_subject.trace is not None
        for opened_subject in opened_subjects
    ):
        skip_or_reject(f"{format_option('seed')} applies only to random weights or a random input. Omit it.", "seed")
    runs = []
    for subject, opened_subject in zip(subjects, opened_subjects, strict=True):
        trace, message_key, baseline = opened_subject.trace, _get_input_message_key(subject, options), None
        with prefix_subject_errors(subject, len(subjects)):
            if trace is None:
                steps = max(lengths, default=0) or _choose_step_count(options.selection.steps)
                trace, message_key = _run_random_input(opened_subject, steps, options), "input_seeded"
            if opened_subject.model_options.forget_bias is not None:
                model = load_model(subject, opened_subject.applied_options.remove(["forget_bias"]).model)
                baseline = model.replace(is_channels_last=False).run(trace.layer_input, tokens=trace.tokens)
        runs.append(
            GradientRun(
                opened_subject._replace(model=trace.model, trace=trace),
                trace,
                message_key,
                options.model.seed or 0,
                baseline,
            )
        )
    return runs


def _get_input_message_key(subject: Any, options: CommandOptions) -> str:
    if isinstance(options.data.input, str | os.PathLike) and os.path.isfile(os.path.expanduser(options.data.input)):
        return "input_file"
    if options.data.text is not None:
        return "input_text"
    return "input_given" if options.data.input is not None or isinstance(subject, Trace) else "input_example"


def _create_length_error(size: str, limit: int, max_steps: int) -> Error:
    hint = format_option("steps", slice(0, max_steps))
    return Error(f"A random input of {size} exceeds the limit of {limit:,}. Use {hint}.", option="steps")


def _choose_step_count(steps: slice | None) -> int:
    """Return the length of a random input that covers `steps`."""
    start, stop = (steps.start or 0, steps.stop or 0) if steps else (0, 0)
    length = stop if stop > 0 else max(_DEFAULT_STEP_COUNT, -start)
    if length > limits.SEEDED_STEPS:
        raise _create_length_error(f"{length:,} steps", limits.SEEDED_STEPS, limits.SEEDED_STEPS)
    return length


def _run_random_input(subject: Subject, step_count: int, options: CommandOptions) -> Trace:
    assert subject.model is not None
    width = subject.model.layers[0].directions[0].input_size
    if step_count * width > limits.INPUT_VALUES:
        raise _create_length_error(
            f"{step_count:,} × {width:,} values", limits.INPUT_VALUES, limits.INPUT_VALUES // width
        )
    return subject.model.run(
        np.random.default_rng(options.model.seed or 0).standard_normal((step_count, width)), input_at="layer"
    )
