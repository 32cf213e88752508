"""Run a subject in order to save its trace."""

from typing import Any

from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.runtime.trace_export import check_save_limit


def open_for_export(subject: Any, options: CommandOptions, path: str) -> Subject:
    """Run `subject`, after checking that the selected part of its trace fits the limit for the format of `path`."""

    def validate_size(selected: Subject, step_count: int) -> None:
        assert selected.model is not None
        check_save_limit(selected.model, step_count, path, options.selection)

    return open_subject(subject, options, run=True, validate=validate_size)
