"""A model as a framework-independent graph of operations, and the chains of layers around a recurrent stack."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.runtime.architecture import ModelArchitecture, OuterLayer, Readout

# "identity" keeps the elements and the feature axis, "reshape" only the elements, and "select" copies some of them.
# "output" and "state" are results of a recurrent layer. "stepwise" applies to each step separately; "mixing" may not.
type OperationKind = Literal[
    "input", "recurrent", "output", "state", "identity", "reshape", "select", "activation", "embedding", "dense",
    "stepwise", "mixing",
]  # fmt: skip

COPYING_KINDS = ("output", "state", "identity", "reshape", "select")
UNKNOWN_LAYERS = OuterLayer("other", mixes_steps=True)


class LayerOperation(NamedTuple):
    """`inputs` are the indices of earlier operations. Constants, weights and shapes are not in the graph."""

    kind: OperationKind
    inputs: tuple[int, ...] = ()  # of a recurrent layer: its sequence, then its initial states
    name: str = ""  # the class or the function
    activation: str = ""
    width: int | None = None
    layer_name: str = ""  # of a recurrent layer, as in `Layer.name`
    step_count: int | None = None  # declared for an input or a recurrent layer


class ReadoutMatch(NamedTuple):
    """The outputs of a recurrent layer that a tensor holds."""

    readout: Readout
    has_feature_axis: bool = True  # its last axis is the merged output of one step


class LayerGraph(NamedTuple):
    """`match_readout` receives the calls of a recurrent layer and an operation that only copies their results."""

    operations: Sequence[LayerOperation]
    outputs: Sequence[int]
    match_readout: Callable[[Sequence[int], int], ReadoutMatch | None]

    def find_calls(self, layer_name: str) -> list[int]:
        """Return the indices of a recurrent layer's calls. A layer that is the whole model may be unnamed."""
        names = {index: item.layer_name for index, item in enumerate(self.operations) if item.kind == "recurrent"}
        is_sole_layer = not layer_name and len(set(names.values())) == 1
        return [index for index, name in names.items() if name == layer_name or is_sole_layer]

    def find_copies(self, sources: Iterable[int]) -> set[int]:
        """Return `sources` and the operations that only copy their elements."""
        copies = set(sources)
        for index, operation in enumerate(self.operations):
            if operation.kind in COPYING_KINDS and operation.inputs and copies.issuperset(operation.inputs):
                copies.add(index)
        return copies

    def find_ancestors(self, indices: Iterable[int], stop_at: Collection[int] = ()) -> set[int]:
        """Return `indices` and the operations that they depend on. The traversal ends at `stop_at`."""
        ancestors = set(indices)
        for index in reversed(range(len(self.operations))):
            if index in ancestors and index not in stop_at:
                ancestors.update(self.operations[index].inputs)
        return ancestors


def describe_architecture(graph: LayerGraph, first_name: str, last_name: str) -> ModelArchitecture:
    """Describe what precedes the recurrent layer `first_name` and what follows `last_name`."""
    first_calls, last_calls = graph.find_calls(first_name), graph.find_calls(last_name)
    before: tuple[OuterLayer, ...] = ()
    step_count = None
    if len(first_calls) == 1 and (inputs := graph.operations[first_calls[0]].inputs):
        chain, start = follow_chain(graph, inputs[0], ())
        has_unknown_start = graph.operations[start].kind != "input"
        before = (*([UNKNOWN_LAYERS] if has_unknown_start else []), *group_layers(chain, is_before=True))
        step_count = graph.operations[first_calls[0]].step_count
        if all(operation.kind not in ("recurrent", "reshape", "select", "mixing") for operation in chain):
            step_count = step_count or graph.operations[start].step_count
    readout, after = _describe_outputs(graph, last_calls) if last_calls else (None, ())
    return ModelArchitecture(before, readout, after, step_count)


def has_state_transfer(graph: LayerGraph, encoder_name: str, decoder_name: str) -> bool:
    """Return whether the decoder's initial states are the encoder's final states, in order, and its only link to it."""
    encoder_calls, decoder_calls = graph.find_calls(encoder_name), graph.find_calls(decoder_name)
    if len(encoder_calls) != 1 or len(decoder_calls) != 1:
        return False
    states = [
        index
        for index, operation in enumerate(graph.operations)
        if operation.kind == "state" and operation.inputs == (*encoder_calls,)
    ]
    inputs = graph.operations[decoder_calls[0]].inputs
    other_uses = graph.find_ancestors([*inputs[:1], *graph.outputs], stop_at=decoder_calls)
    return bool(states) and list(inputs[1:]) == states and encoder_calls[0] not in other_uses


def follow_chain(graph: LayerGraph, end: int, stop_at: Collection[int]) -> tuple[list[LayerOperation], int]:
    """Return the single-input operations that lead to `end`, first to last, and the index of the one before them."""
    chain = []
    while end not in stop_at and len(set(graph.operations[end].inputs)) == 1:
        chain.append(graph.operations[end])
        end = chain[-1].inputs[0]
    return chain[::-1], end


def _describe_outputs(graph: LayerGraph, calls: Sequence[int]) -> tuple[Readout | None, tuple[OuterLayer, ...]]:
    # An exporter concatenates the states of all layers before it selects those of the last.
    stack_calls = [index for index in graph.find_ancestors(calls) if graph.operations[index].kind == "recurrent"]
    copies = graph.find_copies(stack_calls) - graph.find_copies(set(stack_calls).difference(calls))
    outputs = [output for output in graph.outputs if not graph.find_ancestors([output]).isdisjoint(calls)]
    # States that are returned after the prediction are for the next call.
    outputs[1:] = [output for output in outputs[1:] if output not in copies]
    if not outputs:
        return None, ()
    chain, start = follow_chain(graph, outputs[0], copies) if len(outputs) == 1 else ([], -1)
    if start in copies:
        if (match := graph.match_readout(calls, start)) is None:
            return None, ()
        reshape = [] if match.has_feature_axis else [LayerOperation("reshape")]
        return match.readout, group_layers([*reshape, *chain], is_before=False)
    consumers = graph.find_ancestors(outputs, stop_at=copies)
    readouts = {
        match and match.readout for match in (graph.match_readout(calls, index) for index in consumers & copies)
    }
    if "sequence" in readouts:  # it includes every other output
        readouts = {"sequence"}
    if len(readouts) > 1 or (readout := readouts.pop()) is None:
        return None, ()
    return readout, (UNKNOWN_LAYERS, *group_layers(chain, is_before=False))


def group_layers(chain: Sequence[LayerOperation], is_before: bool) -> tuple[OuterLayer, ...]:
    """Return the layers of `chain`, with each activation merged into the preceding layer."""
    layers, is_reshaped = list[OuterLayer](), False
    for operation in chain:
        if operation.kind == "reshape":
            is_reshaped = True
            if is_before and layers:
                layers[-1] = layers[-1]._replace(mixes_steps=True)
        elif operation.kind == "activation" and layers and not layers[-1].activation:
            layers[-1] = layers[-1]._replace(activation=operation.activation)
        elif operation.kind not in ("identity", "output", "state"):
            is_mixing = operation.kind in ("recurrent", "select", "mixing") or (is_reshaped and not is_before)
            name, activation = (operation.name, operation.activation) if operation.name else (operation.activation, "")
            kind = operation.kind if operation.kind == "embedding" or operation.kind == "dense" else "other"
            layers.append(OuterLayer(kind, name, activation, operation.width, is_mixing))
    return tuple(layers)
