"""Trace one head of one layer of a running transformers model, for one sample."""

from functools import partial
from typing import Any

from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.model_arguments import pop_non_model_keyword
from lstm_diagrams.importers.pytorch.capture import get_source_name
from lstm_diagrams.importers.pytorch.model_call import ModelCall
from lstm_diagrams.importers.pytorch.prediction import attach_prediction
from lstm_diagrams.importers.pytorch.transformers_models.gradients import compute_seeds
from lstm_diagrams.importers.pytorch.transformers_models.layers import SelectedHead, list_layers, select_layer_head
from lstm_diagrams.importers.pytorch.transformers_models.recording import record_sequences
from lstm_diagrams.importers.recorded_calls import run_calls
from lstm_diagrams.runtime.trace import Trace


def capture(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, rnn: str | None, tokens: Any
) -> Trace:
    """Trace the head that `rnn` and the keywords `layer` and `head` select."""
    selected, kwargs = split_selection(net, args, kwargs, rnn)
    return capture_head(ModelCall(net, args, kwargs, sample), selected, tokens, get_source_name(net))


def split_selection(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], rnn: str | None
) -> tuple[SelectedHead, dict[str, Any]]:
    """Return the selected head, and the rest of `kwargs`, which are the model's."""
    kwargs = dict(kwargs)
    options = validate_options("trace", {name: pop_non_model_keyword(net, kwargs, name) for name in ("layer", "head")})
    layers = list_layers(net, args)
    return select_layer_head(layers, rnn, options.selection.layer, options.model.head, get_source_name(net)), kwargs


def capture_head(call: ModelCall, selected: SelectedHead, tokens: Any, source: str) -> Trace:
    """Make `call`, trace `selected`, and check the cell's output against the module's own."""
    model, (sequence,) = record_sequences(call.net, call.args, call.kwargs, selected, call.sample, source)
    trace = run_calls(model, [sequence], tokens)
    sequence.check_output(trace[trace.cell.output], model.name)
    if is_instance(call.net, "transformers.modeling_utils", "PreTrainedModel"):
        call = call._replace(kwargs=call.kwargs | {"use_cache": False})  # autograd rejects in-place caches
    return attach_prediction(trace, call, compute_seeds=partial(compute_seeds, call, selected, sequence))
