"""The interface through which an importer exposes the model around the recurrent layers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    from lstm_diagrams.runtime.batch_trace import BatchTrace
    from lstm_diagrams.runtime.trace import Trace


class ModelInput(NamedTuple):
    """The input of a `WholeModel`: the user's batch unchanged, or one sample without a batch axis."""

    data: NDArray[Any]  # floats, int64 token ids, or a 0-d array that holds one string
    is_batch: bool = False
    sample: int = 0
    tokens: Sequence[object] | None = None  # labels of the input's steps
    column_names: tuple[str, ...] | None = None  # from a table's header


class WholeModel(NamedTuple):
    """The model around the recurrent layers, which only its framework can run."""

    input_kind: Literal["features", "token_ids", "strings", "unknown"]
    input_shape: tuple[int | None, ...] | None  # of one sample; None for a free axis, or if the rank is unknown
    upstream: tuple[str, ...]  # what changes values before the first recurrent layer, except a plain embedding
    run: Callable[[ModelInput], Trace] | None  # returns a trace that was checked against the framework's own h
    unrunnable_reason: str = ""  # if `run` is None: a clause such as "it holds only weights"
    is_stateful: bool = False  # the samples of a batch are consecutive windows, so a later one needs `run`
    has_tokenizer: bool = False  # `run` also takes a string
    run_batch: Callable[[NDArray[Any]], BatchTrace] | None = None  # as `run`, for every sample of a batch
