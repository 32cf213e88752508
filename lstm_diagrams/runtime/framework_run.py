"""Run the model around the recurrent layers in its own framework."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.runtime.caveats import format_list
from lstm_diagrams.runtime.initial_states import set_initial_states
from lstm_diagrams.runtime.text_embedding import embed_text, encode_text
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.whole_model import ModelInput

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model


def run_whole_model(model: Model, model_input: ModelInput, notes: tuple[str, ...] = ()) -> Trace:
    """Run `model_input` in the framework and return the trace.

    The trace keeps the name, vocabulary, caveats and requested initial states of `model`.
    """
    whole_model = model.whole_model
    assert whole_model is not None
    if whole_model.run is None:
        raise Error(
            f"{model.name}: {format_list(whole_model.upstream or ('the whole model',))} cannot be run: "
            f"{whole_model.unrunnable_reason.rstrip('.')}. Provide the recurrent layer's input with "
            f"{format_option('input_at', 'layer')}, or pass the live model to ld.capture.",
            "input_at",
        )
    trace = whole_model.run(model_input)
    traced_model = adopt_traced_model(model, trace.model)
    if model.requested_initial:
        trace = Trace(set_initial_states(traced_model, model.requested_initial), trace.layer_input, trace.tokens)
    else:
        trace.model = traced_model
    trace.notes, trace.bypassed_layers = (*notes, *trace.notes), ()
    return trace


def adopt_traced_model(model: Model, traced: Model) -> Model:
    """Return `model` with the layers and caveats of `traced`, which a run in the framework produced."""
    caveats = {caveat.key: caveat for caveat in (*model.caveats, *traced.caveats)}
    return model.replace(layers=traced.layers, caveats=tuple(caveats.values()), unknown_initial={})


def is_framework_required_for_text(model: Model) -> bool:
    """Return whether `model` has layers other than a plain embedding before its first recurrent layer."""
    whole_model = model.whole_model
    if whole_model is None or model.input_at == "layer":
        return False
    is_requested = model.input_at == "model" or whole_model.input_kind == "strings"
    return bool(whole_model.upstream) or (is_requested and whole_model.run is not None)


def run_text(model: Model, text: str) -> Trace:
    """Run the whole model on `text`, encoded as the model requires: a string, token ids or one-hot vectors."""
    assert model.whole_model is not None
    input_kind = model.whole_model.input_kind
    if input_kind == "strings" or model.whole_model.has_tokenizer:
        return run_whole_model(model, ModelInput(np.array(text)))
    ids, tokens = encode_text(model, text)
    if input_kind != "features":
        try:
            return _drop_indirect_embedding(run_whole_model(model, ModelInput(ids, tokens=tokens)), ids)
        except Error:
            if input_kind == "token_ids" or model.embedding or model.whole_model.run is None:
                raise
    one_hot, _ = embed_text(model, text, (model.whole_model.input_shape or (None,))[-1])
    return run_whole_model(model, ModelInput(one_hot, tokens=tokens))


def _drop_indirect_embedding(trace: Trace, ids: NDArray[np.int64]) -> Trace:
    """Remove an embedding whose rows are not the layer's input, so that no figure wires it to that layer."""
    embedding, x = trace.model.embedding, trace.layers[0]["x"]
    if embedding and not np.array_equal(np.asarray(embedding.table[ids], x.dtype), x):
        trace.model = trace.model.replace(embedding=None)
    return trace
