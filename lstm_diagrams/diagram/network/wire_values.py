"""The numbers on a network's wires."""

from functools import cache
from typing import TYPE_CHECKING

from lstm_diagrams.diagram.network.structure import Network
from lstm_diagrams.diagram.signal_kinds import find_column_signals
from lstm_diagrams.diagram.step_values import read_values
from lstm_diagrams.diagram.unit_bar_chart import choose_bar_limit
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.ir.node import get_delayed_name, split_delay
from lstm_diagrams.layout.placement.network_elements import SignalReference

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import Array


class WireValues:
    """`unit` indexes the `unit_count` units of the widest state or output. A signal's bar charts share one scale."""

    def __init__(self, network: Network) -> None:
        from lstm_diagrams.runtime.validation import resolve_index

        assert network.subject.trace
        self._network, self._rows = network, network.rows
        self._traces = [trace for layer in network.subject.trace.layers for trace in layer.directions]
        self._get_array = cache(self._read_array)
        self.get_values, self.get_limit = cache(self._read_values), cache(self._compute_limit)
        unit_signals = (
            reference
            for reference in self._list_references(network.step)
            if reference.signal not in ("x", *find_column_signals(self._rows[reference.row_index].cell))
            and not reference.is_merged
        )
        self.unit_count = max(len(self._get_array(reference)) for reference in unit_signals)
        if network.subject.selection.unit is None:
            self.unit = min(read_values(network.subject, network.steps)[0].unit, self.unit_count - 1)
        else:
            self.unit = resolve_index(network.subject.selection.unit, self.unit_count, "unit")

    def _list_references(self, step: int) -> list[SignalReference]:
        """List every signal of `step` that has a wire."""
        references = [SignalReference(0, "x", step)]
        for index, row in enumerate(self._rows):
            signals = dict.fromkeys([*row.rails, *map(get_delayed_name, row.rails), row.core, row.result])
            references += [SignalReference(index, signal, step) for signal in signals]
            if len(self._network.layers[row.layer].rows) > 1 and not row.is_backward:
                references.append(SignalReference(index, row.result, step, is_merged=True))
        return references

    def _read_array(self, reference: SignalReference) -> Array:
        """Return the value of `reference`. For the input x, this is the concatenation of all of the cell's inputs."""
        import numpy as np

        from lstm_diagrams.runtime.stack import merge_outputs

        assert reference.step is not None
        index, row = reference.row_index, self._rows[reference.row_index]
        if reference.is_merged:
            outputs = [self._traces[side].at(reference.step)[self._rows[side].result] for side in (index, index + 1)]
            merged = merge_outputs([output.ravel() for output in outputs], self._network.layers[row.layer].merge)
            return merged.reshape(-1, *outputs[0].shape[1:])
        values, signals = self._traces[index].at(reference.step), row.list_wire_signals(reference.signal)
        return values[signals[0]] if len(signals) == 1 else np.concatenate([values[name].ravel() for name in signals])

    def _read_values(self, reference: SignalReference) -> list[float]:
        return list(self._get_array(reference).ravel().tolist())

    def get_shape(self, reference: SignalReference) -> tuple[int, ...]:
        """Return the shape of a matrix or an image, and () for a vector."""
        array = self._get_array(reference)
        return array.shape if array.ndim > 1 else ()

    def has_unit(self, reference: SignalReference) -> bool:
        """Return whether the selected unit indexes `reference`.

        The entries of x and of a concatenation are not units.
        """
        is_concatenated = (
            reference.is_merged and self._network.layers[self._rows[reference.row_index].layer].merge == "concat"
        )
        cell = self._rows[reference.row_index].cell
        is_input = cell.get_undelayed_name(reference.signal) in cell.inputs
        has_unit_axis = not (is_concatenated or is_input or reference.signal in find_column_signals(cell))
        return has_unit_axis and self.unit < len(self._get_array(reference))

    def list_bar_charts(self) -> list[SignalReference]:
        """List the selected step's vectors that are drawn as bar charts because they have too many entries to print."""
        return [
            reference
            for reference in self._list_references(self._network.step)
            if len(self.get_values(reference)) > MAX_PRINTED_UNITS and not self.get_shape(reference)
        ]

    def list_heatmaps(self) -> list[SignalReference]:
        """List the selected step's matrix and image signals, which are drawn as heat maps."""
        return [reference for reference in self._list_references(self._network.step) if self.get_shape(reference)]

    def _compute_limit(self, signal: str) -> float:
        references = [
            reference
            for step in self._network.steps
            for reference in self._list_references(step)
            if split_delay(reference.signal)[0] == split_delay(signal)[0]
        ]
        values = [value for reference in references for value in self.get_values(reference)]
        return choose_bar_limit(values, allow_small=any(map(self.get_shape, references)))
