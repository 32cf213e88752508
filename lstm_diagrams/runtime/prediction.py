"""The prediction of the model around the recurrent layers, and the gradient that it sends into them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lstm_diagrams.runtime.layers import Array


class DirectionSeed(NamedTuple):
    """The gradient that reaches one layer's direction from outside. Steps are in input order."""

    output: Array | None  # steps × units; None if only the next layer reads the output
    # By step: the gradient of the states after that step. It replaces the one from the following step.
    states: Mapping[int, Mapping[str, Array]]


type GradientSeeds = Mapping[tuple[int, int], DirectionSeed]  # by layer index and direction index


class PredictionGradient(NamedTuple):
    """The gradient of one entry of the flattened prediction."""

    output_index: int
    value: float  # of that entry, in the run that was differentiated
    seeds: GradientSeeds | None  # None if the framework cannot tell what reaches the cell
    model_input: Array | None  # of one sample; None if the call has no array as its input
    input_values: Array | None  # that input; None for token ids, for which `model_input` is by their embedding


class OutputLayer(NamedTuple):
    """A linear layer and a softmax, applied to the last recurrent layer's output at every step."""

    name: str
    weight: Array  # classes × units
    bias: Array

    def compute_probabilities(self, h: Array) -> Array:
        """Return the class probabilities, steps × classes, for the hidden states `h`, steps × units."""
        logits = h @ self.weight.T + self.bias
        exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
        probabilities: Array = exponentials / exponentials.sum(axis=-1, keepdims=True)
        return probabilities

    def compute_input_gradient(self, h: Array, output_index: int) -> Array:
        """Return the gradient of entry `output_index` of the flattened probabilities with respect to `h`."""
        step, class_index = divmod(output_index, len(self.bias))
        probabilities, gradient = self.compute_probabilities(h[step].astype(np.float64)), np.zeros(h.shape)
        gradient[step] = probabilities[class_index] * (self.weight[class_index] - probabilities @ self.weight)
        return gradient
