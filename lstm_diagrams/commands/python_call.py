"""The parameter types and the shared implementation of the generated functions in `api.py`."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

from lstm_diagrams.commands.registry import COMMANDS, run_command
from lstm_diagrams.common.file_io import StrPath
from lstm_diagrams.common.option_validation import check_option_names

if TYPE_CHECKING:
    from lstm_diagrams.ir.cell import Cell
    from lstm_diagrams.runtime.batch_trace import BatchTrace
    from lstm_diagrams.runtime.model import Model
    from lstm_diagrams.runtime.trace import Trace

# A live PyTorch or Keras model is a callable, and a state dict is a mapping.
type SubjectLike = StrPath | Cell | Model | Trace | BatchTrace | Callable[..., Any] | Mapping[str, Any]
type Names = str | Sequence[str]
type Pairs = Mapping[str, Any] | str | Sequence[str]
type SliceLike = str | slice | range | Sequence[int | None]


def check_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown keyword of `function` raise an `Error` with a suggestion, instead of a `TypeError`."""
    command = function.__name__
    subject_names = {word.strip("[]").lower() for word in COMMANDS[command].arguments.split()}

    @wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
        check_option_names(command, (name for name in kwargs if name not in subject_names))
        return function(*args, **kwargs)

    return call_checked


def call_command(command: str, parameters: Mapping[str, Any]) -> Any:
    """Run `command` on the `parameters` of its Python function, and write the files that its options name."""
    keywords = dict(parameters)
    subjects = list(keywords.pop("subjects")) if "subjects" in keywords else [keywords.pop("subject")]
    if (other := keywords.pop("other", None)) is not None:
        subjects.append(other)
    result = run_command(command, subjects, keywords)
    if COMMANDS[command].formats:
        result.write_companion_files()
    return result
