"""Determine whether one recurrent node consumes another's output as the next layer of a stack.

Operator types are not sufficient, since a Transpose may swap steps and samples, so a random probe is evaluated.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, ProbeEvaluator
from lstm_diagrams.importers.onnx.graph import ValueRef
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.onnx.traversal import find_sources
from lstm_diagrams.runtime.layers import MergeMode

_PROBE_STEP_COUNT = 11  # used if the sequence length is dynamic


class LayerConnection(NamedTuple):
    """The call site that produces another one's input."""

    producer_index: int  # in the list of call sites
    merge: MergeMode | None  # None if an operator changes the values in between


def find_connection(
    evaluator: ConstantEvaluator, sites: Sequence[CallSite], site_indices: Mapping[ValueRef, int], site: CallSite
) -> LayerConnection | None:
    """Return the call site whose output reaches `site.x`. `site_indices` maps each result to its call site."""
    producers = sorted(
        {
            site_indices[source]
            for source in find_sources(evaluator.graph, site.x, site_indices)
            if source in site_indices
        }
    )
    if not producers:
        return None
    with suppress(Error):  # if the probe exceeds the budget, the layers stay separate modules
        for step_count, batch_size, sizes in list_probe_sizes(evaluator, sites[producers[0]]):
            rng, outputs, probe_values = np.random.default_rng(0), {}, dict[ValueRef, OnnxArray]()
            for index in producers:
                producer = sites[index]
                shape = (
                    1 if producer.is_step else step_count,
                    producer.direction_count,
                    batch_size,
                    producer.hidden_size,
                )
                evaluator.probe_budget.consume_elements(shape[0] * shape[1] * batch_size * producer.hidden_size)
                outputs[index] = rng.standard_normal(shape, np.float32)
                probe_values |= _create_probe_results(producer, outputs[index])
            if (x := ProbeEvaluator(evaluator, probe_values, sizes).get(site.x)) is None:
                continue
            x = x[None] if site.is_step else x.swapaxes(0, 1) if site.is_batch_first and x.ndim == 3 else x
            for index, output in outputs.items():
                if x.shape[-1:] == (site.input_size,) and (merge := _detect_merge_mode(output, x)):
                    return LayerConnection(index, merge)
    return LayerConnection(producers[-1], None)


def list_probe_sizes(evaluator: ConstantEvaluator, producer: CallSite) -> Iterator[tuple[int, int, Mapping[str, int]]]:
    """Yield (step count, batch size, dynamic sizes) for probing `producer`: small sizes, then declared ones."""
    step_count, batch_size = producer.get_declared_sizes(evaluator.shapes)
    sizes = {step_count: _PROBE_STEP_COUNT} if isinstance(step_count, str) and step_count else {}
    yield _PROBE_STEP_COUNT, 1, sizes
    yield (
        step_count if isinstance(step_count, int) else _PROBE_STEP_COUNT,
        batch_size if isinstance(batch_size, int) else 1,
        sizes,
    )


def _create_probe_results(site: CallSite, output: OnnxArray) -> dict[ValueRef, OnnxArray]:
    """Convert `output` (steps × directions × batch × units) to the result tensors of `site`."""
    if site.is_step:
        return {site.results["h"]: output[0, 0]}
    probe_values = {site.results["all"]: output.transpose(2, 0, 1, 3) if site.is_batch_first else output}
    if len(output) == 1:  # a streaming model may pass its final h to the next layer
        probe_values[site.results["h"]] = output[0].swapaxes(0, 1) if site.is_batch_first else output[0]
    return probe_values


def _detect_merge_mode(output: OnnxArray, x: OnnxArray) -> MergeMode | None:
    """Return the merge mode by which `x` (steps × batch × features) combines the directions of `output`, if any."""
    directions: Any = output.swapaxes(0, 1)
    merged: dict[MergeMode, OnnxArray] = {"concat": np.concatenate(directions, -1)}
    if len(directions) == 2:
        merged |= {
            "sum": directions[0] + directions[1],
            "ave": (directions[0] + directions[1]) / 2,
            "mul": directions[0] * directions[1],
        }
    return next((merge for merge, expected in merged.items() if np.array_equal(x, expected)), None)
