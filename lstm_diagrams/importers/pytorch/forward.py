"""Pass the input of `Model.run` through a live model's forward."""

import inspect
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.pytorch.batch import capture_stack
from lstm_diagrams.importers.pytorch.capture import ModuleRun, record_runs, trace_runs
from lstm_diagrams.importers.pytorch.model_call import ModelCall
from lstm_diagrams.importers.pytorch.prediction import attach_prediction
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.whole_model import ModelInput, WholeModel

_LENGTHS_PARAMETER = re.compile(r"(?i)(?:^|_)len(?:s|gths?)?$")
_STATE_PARAMETER = re.compile(r"(?i)hidden|state|^hx?$|^hc$|^h_?0$")


def is_runnable(subject: Any) -> bool:
    """Return whether `subject` is a module whose forward is Python code."""
    if not is_instance(subject, "torch.nn", "Module") or is_instance(subject, "torch.jit", "ScriptModule"):
        return False
    return getattr(subject.forward, "__name__", "") != "_forward_unimplemented"


def describe_forward(net: Any, module_names: Sequence[str]) -> WholeModel:
    """Return the `WholeModel` around the stack `module_names`. Its input shape is unknown until forward runs."""
    run, run_batch = partial(_run_forward, net, module_names), partial(_run_batch, net, module_names)
    return WholeModel("unknown", None, (), run, run_batch=run_batch)


def _run_batch(net: Any, module_names: Sequence[str], batch: NDArray[Any]) -> BatchTrace:
    source, modules = type(net).__name__, [net.get_submodule(name) for name in module_names]

    def select_stack(runs: list[ModuleRun]) -> list[ModuleRun]:
        return [run for module in modules for run in runs if run.recording.module is module]

    causes = []
    for batch_axis in (1, 0) if getattr(modules[0], "batch_first", True) is False else (0, 1):
        try:
            return capture_stack(net, (batch,), make_required_arguments(net, batch, batch_axis), select_stack)
        except Error:
            raise
        except Exception as error:  # forward is the user's code
            causes.append(f"{type(error).__name__}: {error}".splitlines()[0].rstrip("."))
    raise Error(
        f"{source}: forward failed on a batch of shape {batch.shape} ({causes[0]}). "
        'Call ld.capture(net, *args, sample="all") with all of its arguments.'
    )


def _run_forward(net: Any, module_names: Sequence[str], model_input: ModelInput) -> Trace:
    """Run `net`, and trace the stack `module_names`.

    A signature does not say where the batch axis of a single sample belongs. Each position is tried, and the one is
    taken at which the recurrent module runs along the sample's steps.
    """
    source, data = type(net).__name__, model_input.data
    modules = [net.get_submodule(name) for name in module_names]
    layouts: list[tuple[NDArray[Any], int | None]]
    layouts = [(data, 0), (data, 1)] if model_input.is_batch else [(data[None], 0), (data[:, None], 1), (data, None)]
    if getattr(modules[0], "batch_first", True) is False:
        layouts[:2] = reversed(layouts[:2])
    causes = []
    fallback: tuple[ModelCall, list[ModuleRun]] | None = None
    for batch, batch_axis in layouts:
        keywords = make_required_arguments(net, batch, batch_axis)
        try:
            all_runs = record_runs(net, (batch,), keywords, model_input.sample)
        except Exception as error:  # forward is the user's code
            causes.append(f"{type(error).__name__}: {error}".splitlines()[0].rstrip("."))
            continue
        runs = [run for module in modules for run in all_runs if run.recording.module is module]
        call = ModelCall(net, (batch,), keywords, model_input.sample)
        if not runs:
            causes.append(f"it did not call '{module_names[0]}'")
        elif model_input.is_batch or runs[0].failure or runs[0].recording.batch_size == 1:
            if not runs[0].failure:
                return _trace_call(call, runs, model_input.tokens)
            fallback = fallback or (call, runs)
        elif len(runs[0].x) > 1:  # the model splits the sample into several sequences
            fallback = fallback or (call, runs)
    if fallback:
        return _trace_call(*fallback, model_input.tokens)
    layer_option = format_option("input_at", "layer")
    cause = causes[0] if causes else "it used the steps as a batch"
    raise Error(
        f"{source}: forward failed on an input of shape {data.shape} ({cause}). Call ld.capture(net, *args) with all "
        f"of forward's arguments, or provide the recurrent layer's input with {layer_option}."
    )


def _trace_call(call: ModelCall, runs: Sequence[ModuleRun], tokens: Sequence[object] | None) -> Trace:
    trace = trace_runs(runs, type(call.net).__name__, _match_tokens(tokens, runs[0].calls))
    return attach_prediction(trace, call, runs)


def _match_tokens(tokens: Sequence[object] | None, calls: Sequence[Any]) -> Sequence[object] | None:
    """Return `tokens`, or None if `calls` have a different step count, as after a convolution."""
    return tokens if tokens is not None and len(tokens) == sum(len(call.kept) for call in calls) else None


def make_required_arguments(net: Any, batch: NDArray[Any], batch_axis: int | None) -> dict[str, Any]:
    """Return keyword arguments for required `net.forward` parameters: the lengths of `batch`, and None for states."""
    import torch

    if batch_axis is None or batch.ndim < 2:
        lengths = [len(batch)]
    else:
        lengths = [batch.shape[1 - batch_axis]] * batch.shape[batch_axis]
    parameters = list(inspect.signature(net.forward).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    arguments: dict[str, Any] = dict.fromkeys(filter(_STATE_PARAMETER.search, names))
    return arguments | {name: torch.tensor(lengths) for name in filter(_LENGTHS_PARAMETER.search, names)}
