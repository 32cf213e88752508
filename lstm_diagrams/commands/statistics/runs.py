"""Run the subjects of `stats` on their batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lstm_diagrams.common.errors import attribute_errors, format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import CommandOptions, InputOptions
from lstm_diagrams.importers.subjects import Subject, open_subjects, prefix_subject_errors
from lstm_diagrams.runtime.batch_input import run_batch
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.labels import StepTargets, read_targets
from lstm_diagrams.runtime.selection import select_direction
from lstm_diagrams.runtime.statistics import DirectionStatistics, compute_statistics
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import resolve_index


class MeasuredSubject(NamedTuple):
    """A subject with its batch and statistics."""

    subject: Subject
    batch: BatchTrace
    directions: list[DirectionStatistics]  # those that the options select; by default all
    targets: StepTargets | None

    @property
    def main_direction(self) -> DirectionStatistics:
        """The direction whose units are listed."""
        key = self.subject.layer, self.subject.is_backward
        return next(item for item in self.directions if (item.position[0], item.is_backward) == key)

    def select_direction(self, direction: DirectionStatistics) -> Subject:
        """Return the subject for one of `directions`."""
        return self.subject._replace(
            cell=direction.cell, layer=direction.position[0], is_backward=direction.is_backward
        )


def measure_subjects(subjects: Sequence[Any], options: CommandOptions) -> list[MeasuredSubject]:
    """Return `subjects` with their statistics, computed from a run on the input or from a subject's stored batch."""
    measured = []
    for subject, opened in zip(subjects, open_subjects(subjects, options, can_run=False), strict=True):
        with prefix_subject_errors(subject, len(subjects)):
            batch = _run_subject(subject, opened, options.data)
            labels = options.selection.correlate_with
            with attribute_errors("correlate_with"):
                targets = None if labels is None else read_targets(labels, batch, options.data.window_size)
            selection = opened.selection
            directions = [
                item
                for item in compute_statistics(batch, targets)
                if selection.layer is None or item.position[0] == opened.layer
                if selection.direction is None or item.is_backward == opened.is_backward
            ]
        cell = select_direction(batch.model, selection.layer, selection.direction)[1].cell
        opened = opened._replace(model=batch.model.replace(caveats=batch.caveats), cell=cell)
        measured.append(MeasuredSubject(opened, batch, directions, targets))
    return measured


def _run_subject(subject: Any, opened: Subject, options: InputOptions) -> BatchTrace:
    assert opened.model is not None
    has_input = options.input is not None or options.text is not None
    if has_input or not isinstance(subject, Trace | BatchTrace):
        with attribute_errors("input"):
            batch = run_batch(opened.model, options)
    else:
        for name in CommandOptions(options._replace(sample=None)).list_explicit(InputOptions._fields):
            skip_or_reject(f"{format_option(name)} applies to {format_option('input')}. Omit it for a trace.", name)
        batch = subject if isinstance(subject, BatchTrace) else BatchTrace.from_traces([subject])
        if opened.model_options.initial:
            batch = batch.with_inputs(
                [sample._replace(layers=None, prediction=None) for sample in batch.inputs], opened.model
            )
    if options.sample in (None, "all"):
        return batch
    return batch.with_inputs([batch.inputs[resolve_index(options.sample, len(batch.inputs), "sample")]])
