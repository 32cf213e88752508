"""Name the nodes that change values before a recurrent node, and the recurrent nodes and loops after it."""

from collections.abc import Collection, Iterable, Sequence

from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator
from lstm_diagrams.importers.onnx.embeddings import get_lookup_table, get_unchanged_inputs
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.operators import QUANTIZING, get_moved_inputs

_LOOPS = ("Loop", "Scan")
_MAX_NAMED_NODES = 3  # more are summarized by their operator types, since exporters' node names are long


def list_upstream_names(evaluator: ConstantEvaluator, site: CallSite, computed: Iterable[ValueRef]) -> tuple[str, ...]:
    """Return the names of nodes that transform `site.x`, except a plain embedding, or that output `computed`."""
    graph = evaluator.graph
    data_inputs: dict[ValueRef, Sequence[ValueRef | None]] = {}
    changing = set[ValueRef]()

    def get_data_inputs(value: ValueRef) -> Sequence[ValueRef | None] | None:
        node = graph[value]
        if node.op == "Input":
            return None
        if node.op in ("Shape", "Size"):
            inputs: Sequence[ValueRef | None] = ()
        elif get_lookup_table(graph, value):
            inputs = node.inputs[1:]
        elif node.op in QUANTIZING:
            inputs = node.inputs[:1]
        elif not (inputs := get_unchanged_inputs(evaluator, site.is_step, value) or ()):
            changing.add(value)
            inputs = node.inputs if node.op == "Where" else get_moved_inputs(node) or node.inputs
        data_inputs[value] = inputs
        return inputs

    varying = set(graph.traverse_backward(site.x, get_data_inputs))
    for value in sorted(data_inputs, key=lambda value: graph.order[value[0]]):
        # A loop may feed its own output back as the next input.
        if varying.intersection(data_inputs[value]) or graph[value].op == "Carried":
            varying.add(value)
    indices = {index for index, _ in changing & varying} | {index for index, _ in computed}
    loops = {graph.locations[index] for index in indices if graph.nodes[index].op in _LOOPS}
    outermost = [index for index in indices if loops.isdisjoint(_list_parents(graph, index))]
    # The inputs of a loop's body are named only if no operator is.
    return _format_names(graph, [index for index in outermost if index in graph.locations] or outermost)


def list_downstream_names(
    graph: OnnxGraph, shown_sites: Collection[CallSite], sites: Iterable[CallSite]
) -> tuple[str, ...]:
    """Return the names of the other `sites` and the loops that depend on the results of `shown_sites`."""
    shown_indices = {index for site in shown_sites for index, _ in site.results.values()}
    affected = graph.find_dependents(shown_indices) - shown_indices
    parents = {parent for index in shown_indices for parent in _list_parents(graph, index)}
    names = {
        index: f"'{graph.nodes[index].name}' ({graph.nodes[index].op})"
        for index in affected
        if graph.nodes[index].op.upper().endswith(("LSTM", "GRU", "RNN"))
        or (graph.nodes[index].op in _LOOPS and graph.locations[index] not in parents)
    }
    for site in sites:
        if (index := site.results["h"][0]) in affected:
            names[index] = f"'{site.name}' ({site.kind.upper()})"
    return tuple(dict.fromkeys(names[index] for index in sorted(names, key=graph.order.__getitem__)))


def _list_parents(graph: OnnxGraph, index: int) -> list[object]:
    """Return the locations of the branches, loops and function calls that contain a node."""
    path, _ = graph.locations.get(index, ((), 0))
    return [(path[:depth], path[depth][0]) for depth in range(len(path))]


def _format_names(graph: OnnxGraph, indices: Collection[int]) -> tuple[str, ...]:
    nodes = [graph.nodes[index] for index in sorted(indices, key=graph.order.__getitem__)]
    if len(nodes) > _MAX_NAMED_NODES:
        return tuple(dict.fromkeys(node.op for node in nodes))
    return tuple(f"'{node.name}' ({node.op})" for node in nodes)
