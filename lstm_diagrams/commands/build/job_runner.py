"""Run the command of one figure, and name the key that caused an error."""

from typing import Any

from lstm_diagrams.commands.build.build_file import FigureJob
from lstm_diagrams.commands.build.panel_expression import evaluate_panels
from lstm_diagrams.commands.registry import run_command
from lstm_diagrams.commands.result import Result
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_skipping import allow_skipping


def run_job(job: FigureJob) -> tuple[Result, tuple[str, ...]]:
    """Return the result of `job`, and the defaults that did not apply to it."""
    if job.panels:
        figures: dict[str, Any] = {panel.name: run_job(panel)[0] for panel in job.panel_jobs}
        return evaluate_panels(job.panels, figures.__getitem__, lambda a, b, is_row: a | b if is_row else a / b), ()
    try:
        with allow_skipping(job.inherited) as skipped:
            return run_command(job.command, job.subjects, job.options), tuple(skipped)
    except Error as error:
        key = error.option
        location = f"{job.location}, key '{key}'" if key == "subject" or key in job.options else job.location
        hint = f" It is a default: to unset it here, write {key} = false." if key in job.inherited else ""
        raise Error(f"{location}: {error}{hint}", key) from None
