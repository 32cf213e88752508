"""Trace the recurrent layers of a running PyTorch model."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.module_selection import find_module_index
from lstm_diagrams.importers.pytorch.call_recording import ModuleRecording, SequenceCall, record_calls
from lstm_diagrams.importers.pytorch.model_call import ModelCall
from lstm_diagrams.importers.pytorch.perturbation import BatchCandidate, list_batch_candidates
from lstm_diagrams.importers.pytorch.prediction import attach_prediction
from lstm_diagrams.importers.pytorch.sample_rows import SampleRows, locate_sample
from lstm_diagrams.importers.recorded_calls import check_agreement, group_calls, is_continuation, run_calls
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array, Layer, LayerDirection
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace


class ModuleRun(NamedTuple):
    """One sequence through one module: a single call, or a loop that carries the state over or resets it."""

    name: str
    recording: ModuleRecording
    calls: list[SequenceCall]
    failure: str = ""
    caveats: tuple[Caveat, ...] = ()

    @property
    def x(self) -> Array:
        return np.concatenate([call.x for call in self.calls])

    @property
    def output(self) -> Array:
        return np.concatenate([call.output for call in self.calls])

    def build_layers(self) -> list[Layer]:
        """Return the module's layers, with each direction's initial states and its states after each reset."""
        start_steps = accumulate(len(call.x) for call in self.calls)
        reset_calls = {
            step: next_call
            for step, (previous_call, next_call) in zip(start_steps, pairwise(self.calls), strict=False)
            if not is_continuation(previous_call, next_call)
        }

        def set_states(layer_direction: LayerDirection, row: int) -> LayerDirection:
            resets = {step: _get_start_states(call, row) for step, call in reset_calls.items()}
            initial = _get_start_states(self.calls[0], row) if self.calls[0].initial else {}
            return layer_direction._replace(initial=initial, resets=resets)

        return [
            layer._replace(
                directions=tuple(set_states(p, k * len(layer.directions) + d) for d, p in enumerate(layer.directions))
            )
            for k, layer in enumerate(self.recording.layers)
        ]


def _list_start_states(call: SequenceCall) -> tuple[Array, ...]:
    return call.initial or tuple(map(np.zeros_like, call.final))


def _get_start_states(call: SequenceCall, row: int) -> dict[str, Array]:
    return {name: state[row] for name, state in zip("hc", _list_start_states(call), strict=False)}


def capture(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, rnn: str | None, tokens: Any
) -> Trace:
    """Return the trace of `sample` through the module that `rnn` names, or all modules if they form a stack."""
    source = get_source_name(net)
    runs = record_runs(net, args, kwargs, sample, split_runs="#" in (rnn or ""))
    if not runs:
        from lstm_diagrams.importers.pytorch.tracer.capture import capture_handwritten  # imports PyTorch

        if (trace := capture_handwritten(net, args, kwargs, sample, rnn, tokens, source)) is not None:
            return trace
    runs = select_runs(runs, rnn, source)
    return attach_prediction(trace_runs(runs, source, tokens), ModelCall(net, args, kwargs, sample), runs)


def get_source_name(net: Any) -> str:
    """Return the name of `net` for figures and messages. Reject it if PyTorch is not installed."""
    source: str = getattr(net, "__qualname__", type(net).__name__).rpartition("<locals>.")[2].strip("<>")
    if find_spec("torch") is None:
        raise Error(f"{source}: capture runs a callable with PyTorch, which is not installed: pip install torch")
    return source


def select_runs(runs: list[ModuleRun], rnn: str | None, source: str) -> list[ModuleRun]:
    """Return the runs that `rnn` names, or all of them if each feeds the next."""
    if not runs:
        raise Error(
            f"{source}: the model called no nn.LSTM, nn.GRU, nn.RNN or cell module from Python, and ran no loop of at "
            "least 3 steps that carries a state. Provide the model as it was before scripting, export or quantization. "
            "For a Keras model, pass the model itself."
        )
    if rnn is not None or not is_stack(runs):
        choices = [(run.name, run.recording.summary, ()) for run in runs]
        runs = [runs[find_module_index(choices, part, source)] for part in (rnn.split("+") if rnn else [None])]
    return runs


def record_runs(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, split_runs: bool = False
) -> list[ModuleRun]:
    """List the runs of `sample`. With `split_runs`, each of its sequences and each part between resets is a run."""
    recordings, candidates = record_batch(net, args, kwargs)
    located = locate_sample(recordings, candidates, sample, lambda arguments: record_calls(net, *arguments))
    return [
        run for recording in recordings for run in list_module_runs(recording, located[recording], sample, split_runs)
    ]


def record_batch(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[ModuleRecording], list[BatchCandidate]]:
    """Call `net`, and return its module recordings and the arguments that may have a batch axis."""
    candidates = list(list_batch_candidates((args, kwargs)))
    recordings = record_calls(net, args, kwargs)
    if any(recording.module is net for recording in recordings) and type(net).__module__.startswith("torch.nn."):
        candidates = []  # PyTorch's own layer keeps the order of its batch
    return recordings, candidates


def build_model(runs: Sequence[ModuleRun], source: str) -> Model:
    """Return the model of the stack `runs`, with their initial states."""
    if failed_run := next((run for run in runs if run.failure), None):
        raise Error(f"{source}, {failed_run.name}: {failed_run.failure}")
    if not is_stack(runs):
        names = ", ".join(f"'{run.name}'" for run in runs)
        raise Error(f"{source}: {names} do not feed one another directly. Choose one with ld.capture(..., rnn=NAME).")
    return Model(tuple(layer for run in runs for layer in run.build_layers()), source, caveats=runs[0].caveats)


def trace_runs(runs: Sequence[ModuleRun], source: str, tokens: Any) -> Trace:
    """Return the trace of the stack `runs`. Raise if a recomputed h differs from the module's recorded output."""
    trace = run_calls(build_model(runs, source), runs[0].calls, tokens)
    layer_index = -1
    for run in runs:
        layer_index += len(run.recording.layers)
        check_agreement(trace.layers[layer_index]["h"], run.output, f"{source}, {run.name}", run.calls[0].precision)
    return trace


def is_stack(runs: Sequence[ModuleRun]) -> bool:
    """Return whether each run's output is exactly the next run's input."""
    return not any(run.failure for run in runs) and all(np.array_equal(a.output, b.x) for a, b in pairwise(runs))


def list_module_runs(
    recording: ModuleRecording, sample_rows: SampleRows, sample: int, split_runs: bool
) -> list[ModuleRun]:
    """List the runs of `sample` through one module."""
    if failure := recording.failure or sample_rows.failure:
        if recording.batch_size == 1 and len(recording.calls) > 1 and not recording.failure:
            failure += f" If the model loops over its samples, choose one with rnn='{recording.name}#{sample}'."
        return [ModuleRun(recording.name, recording, [], failure)]
    sequence_count = max(map(len, sample_rows.rows_by_call))
    runs = []
    for index in range(sequence_count if split_runs else 1):
        pairs = zip(recording.calls, sample_rows.rows_by_call, strict=True)
        calls = [call.select_row(rows[index]) for call, rows in pairs if rows]
        slots = {"sample": sample, "index": index, "top": sequence_count - 1}
        caveats = (Caveat("caveat_subsequence", slots),) if sequence_count > 1 else ()
        groups = _group_calls(recording, calls, split_runs)
        runs += [ModuleRun(name, recording, group, failure, caveats) for name, group, failure in groups]
    return [run._replace(name=f"{recording.name}#{index}") for index, run in enumerate(runs)] if runs[1:] else runs


def _group_calls(
    recording: ModuleRecording, calls: list[SequenceCall], split_runs: bool
) -> list[tuple[str, list[SequenceCall], str]]:
    """Group `calls` into runs by state continuation or reset. Multi-step calls without a state are separate runs."""
    is_unidirectional = len(recording.layers[0].directions) == 1
    manages_state = any(call.initial for call in calls) or all(len(call.x) == 1 for call in calls)

    def is_reset(previous_call: SequenceCall, next_call: SequenceCall) -> bool:
        states = zip(_list_start_states(next_call), _list_start_states(calls[0]), previous_call.final, strict=True)
        return all(
            not new.any() or np.array_equal(new, first) or np.array_equal(new, old) for new, first, old in states
        )

    def is_same_run(previous_call: SequenceCall, next_call: SequenceCall) -> bool:
        is_joined_reset = manages_state and not split_runs and is_reset(previous_call, next_call)
        return is_unidirectional and (is_continuation(previous_call, next_call) or is_joined_reset)

    return group_calls(recording.name, calls, is_same_run)
