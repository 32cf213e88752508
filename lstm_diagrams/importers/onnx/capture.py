"""Run an ONNX file on the user's own inputs, and trace the recurrent module that ran."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.module_selection import find_module_index
from lstm_diagrams.importers.onnx.feeds import bind_arguments, find_sequence_input, list_graph_inputs
from lstm_diagrams.importers.onnx.modules import create_empty_model, list_found_modules, open_file, reject_unreadable
from lstm_diagrams.importers.onnx.runtime import InstrumentedSession
from lstm_diagrams.importers.onnx.tracing import (
    StackExecution,
    align_tokens,
    attach_prediction,
    create_trace,
    find_sample_row,
    list_invocations,
)
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace


def capture_file(
    path: Path,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sample: int,
    rnn: str | None,
    tokens: Sequence[object] | None,
) -> Trace:
    """Trace `sample` of the batch. `rnn` is needed only if several modules ran, or one ran several times."""
    model, execution = execute_file(path, args, kwargs, rnn)
    try:
        row, batch_axis = find_sample_row(execution, sample)
        if tokens is not None:
            tokens = align_tokens(execution, row, batch_axis, sample, tokens) or tokens
        return attach_prediction(create_trace(model, execution, row, tokens), execution, batch_axis, sample)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def execute_file(
    path: Path, args: Sequence[Any], kwargs: Mapping[str, Any], rnn: str | None
) -> tuple[Model, StackExecution]:
    """Run the graph at `path`. Return a model without layers, and the execution of the module `rnn`."""
    file, options = open_file(path), ModelOptions()
    modules, graph = list_found_modules(file, options), file.evaluator.graph
    if not file.stacks:
        reject_unreadable(path, file.unreadable[0])
    inputs = list_graph_inputs(file.evaluator)
    try:
        feeds = bind_arguments(inputs, args, kwargs)
        session = InstrumentedSession(graph, file.sites)
        calls = session.run(feeds)
    except Error as error:
        raise Error(f"{path}: {error}") from None
    choices, executions = [], []
    for module, stack in zip(modules, file.stacks, strict=False):
        invocations = list_invocations(stack, calls)
        for index, invocation in enumerate(invocations):
            name = f"{module.name}#{index}" if len(invocations) > 1 else module.name
            aliases = (module.name, *module.aliases) if len(invocations) == 1 else (invocation[0][0].site.name,)
            choices.append((name, module.summary, aliases))
            sequence = find_sequence_input(graph, inputs, invocation[0][0].site)
            executions.append(
                StackExecution(session, feeds, sequence.name if sequence else None, stack, invocation, index)
            )
    if not choices and file.unreadable:
        reject_unreadable(path, file.unreadable[0])
    if not choices:
        raise Error(f"{path}: no recurrent node ran for these inputs. Pass inputs that select a branch that has one.")
    chosen = find_module_index(choices, rnn, path)
    execution, name = executions[chosen], f"{path.name}: {choices[chosen][0]}" if len(choices) > 1 else path.name
    return create_empty_model(file, execution.stack, name), execution
