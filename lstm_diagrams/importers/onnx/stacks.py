"""Group call sites into modules: those with equal weights form a layer, and connected layers form a stack."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, NotConstantError
from lstm_diagrams.importers.onnx.graph import ValueRef
from lstm_diagrams.importers.onnx.initial_states import is_continuation
from lstm_diagrams.importers.onnx.layer_connections import LayerConnection, find_connection
from lstm_diagrams.runtime.layers import MergeMode


class OnnxLayer(NamedTuple):
    """One layer of a stack."""

    start_sites: list[CallSite]  # those that start a sequence, such as one in each branch of an If
    all_sites: list[CallSite]  # all call sites of these weights
    merge: MergeMode


class OnnxStack(NamedTuple):
    """Layers of which each consumes the previous one's output unchanged."""

    layers: list[OnnxLayer]
    upstream_site: CallSite | None  # its output reaches the stack through operators that change values


def find_stacks(evaluator: ConstantEvaluator, sites: Sequence[CallSite]) -> list[OnnxStack]:
    """Return one stack for each maximal chain of layers. A layer with two consumers belongs to two stacks."""
    keys = _compute_layer_keys(evaluator, sites)
    sites_by_key: dict[Hashable, list[CallSite]] = {}
    results_by_key: dict[Hashable, set[ValueRef]] = {}
    for key, site in zip(keys, sites, strict=True):
        sites_by_key.setdefault(key, []).append(site)
        results_by_key.setdefault(key, set()).update(site.results.values())
    start_indices = [
        site_index
        for site_index, site in enumerate(sites)
        if not is_continuation(evaluator.graph, site, results_by_key[keys[site_index]])
    ]
    if len(start_indices) > limits.ONNX_RECURRENT_NODES:
        raise Error(
            f"the graph exceeds the limit of {limits.ONNX_RECURRENT_NODES:,} recurrent layers: it has "
            f"{len(start_indices):,}. Export a submodel."
        )
    start_counts = Counter(keys[site_index] for site_index in start_indices)
    site_indices = {value: site_index for site_index, site in enumerate(sites) for value in site.results.values()}
    connections = {
        site_index: find_connection(evaluator, sites, site_indices, sites[site_index]) for site_index in start_indices
    }

    def has_equal_call_count(site_index: int, connection: LayerConnection) -> bool:
        """Return whether both layers start a sequence here, and are called equally often per sequence."""
        call_counts = {
            len(sites_by_key[keys[index]]) / start_counts[keys[index]]
            for index in (site_index, connection.producer_index)
            if index in connections
        }
        return connection.producer_index in connections and len(call_counts) == 1

    stack_connections = {
        site_index: connection
        for site_index, connection in connections.items()
        if connection and connection.merge and has_equal_call_count(site_index, connection)
    }
    producer_indices = {connection.producer_index for connection in stack_connections.values()}
    stacks: dict[tuple[Hashable, ...], OnnxStack] = {}
    for last_index in (site_index for site_index in start_indices if site_index not in producer_indices):
        chain: list[tuple[int, MergeMode]] = [(last_index, "concat")]
        while connection := stack_connections.get(chain[0][0]):
            chain.insert(0, (connection.producer_index, connection.merge or "concat"))
        upstream, merges = connections[chain[0][0]], [None, *(merge for _, merge in chain[:-1])]
        new_stack = OnnxStack(
            [OnnxLayer([], sites_by_key[keys[site_index]], merge) for site_index, merge in chain],
            upstream and sites[upstream.producer_index],
        )
        stack = stacks.setdefault(
            tuple(zip((keys[site_index] for site_index, _ in chain), merges, strict=True)), new_stack
        )
        for stack_layer, (site_index, _) in zip(stack.layers, chain, strict=True):
            stack_layer.start_sites.append(sites[site_index])
    return _merge_prefix_stacks(stacks)


def _merge_prefix_stacks(stacks: dict[tuple[Hashable, ...], OnnxStack]) -> list[OnnxStack]:
    """Return `stacks` with each stack that is a prefix of a longer stack merged into the longer stack."""
    merged_keys = set()
    for keys, stack in sorted(stacks.items(), key=lambda item: -len(item[0])):
        for prefix in (keys[:depth] for depth in range(1, len(keys)) if keys[:depth] in stacks):
            merged_keys.add(prefix)
            for stack_layer, prefix_layer in zip(stack.layers, stacks[prefix].layers, strict=False):
                stack_layer.start_sites.extend(prefix_layer.start_sites)
    return [stack for keys, stack in stacks.items() if keys not in merged_keys]


def _compute_layer_keys(evaluator: ConstantEvaluator, sites: Sequence[CallSite]) -> list[Hashable]:
    """Return a key for each call site, equal for equal computations. Weights are hashed only to break ties."""

    @cache
    def hash_weight(value: ValueRef | None) -> Hashable:
        try:
            array = evaluator[value]
            evaluator.budget.consume_elements(array.size)
        except NotConstantError, Error:  # reported only if these weights are selected
            return value
        return array.shape, array.dtype, sha256(array.tobytes()).digest()

    signatures = [(site.config, site.input_size, site.hidden_size) for site in sites]
    weight_set_counts = Counter(
        signature
        for signature, _ in {(signature, site.weights) for signature, site in zip(signatures, sites, strict=True)}
    )
    return [
        (signature, tuple(map(hash_weight, site.weights)) if weight_set_counts[signature] > 1 else ())
        for signature, site in zip(signatures, sites, strict=True)
    ]
