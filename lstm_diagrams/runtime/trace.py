"""The signals of a run: of the whole model, of one layer, and of one direction."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import StrPath
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.runtime.activation_cache import ActivationCache
from lstm_diagrams.runtime.autodiff import Backpropagation
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array, LayerDirection
from lstm_diagrams.runtime.prediction import DirectionSeed, PredictionGradient
from lstm_diagrams.runtime.saturation import measure_saturation
from lstm_diagrams.runtime.selection import select_direction
from lstm_diagrams.runtime.signals import Signals, make_read_only
from lstm_diagrams.runtime.stack import concatenate_directions, run_layers
from lstm_diagrams.runtime.text_embedding import find_unknown_token
from lstm_diagrams.runtime.validation import resolve_index, resolve_steps

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model


def _get_all_steps(record: ActivationCache, signal: str) -> Array:
    return record.get_signal(signal, range(record.step_count))


class DirectionTrace(Signals):
    """One layer in one direction. Each signal is steps × units, in input order."""

    def __init__(
        self,
        layer_direction: LayerDirection,
        record: ActivationCache,
        position: tuple[int, int],
        derivatives: Backpropagation,
    ) -> None:
        super().__init__(
            record.location, record.graph.flow.signals, partial(_get_all_steps, record), [layer_direction.cell]
        )
        self.cell, self.weights, self.is_backward = (
            layer_direction.cell,
            layer_direction.weights,
            layer_direction.is_backward,
        )
        self.direction = "backward" if layer_direction.is_backward else "forward"
        self.layer, self.steps, self.sizes = position[0], record.step_count, record.graph.sizes
        self.shapes = record.graph.shapes
        self._record, self._position, self._derivatives = record, position, derivatives

    def at(self, step: int | None = None) -> Signals:
        """Return each signal's values at `step`, by default the last, without computing the other steps."""
        index = resolve_index(step, self.steps, "step")
        return Signals(f"{self._about}, step {index}", self, lambda s: self.window(s, slice(index, index + 1))[0])

    def window(self, signal: str, steps: slice | None) -> Array:
        """Return `signal` over `steps` as a read-only array, without caching it."""
        rows = self._record.get_signal(self.resolve_name(signal), resolve_steps(steps, self.steps))
        rows.flags.writeable = False
        return rows

    def gradients(self, step: int | None = None) -> Signals:
        """Differentiate the model's output at `step`: by default the one that this direction computes last.

        If the trace has an `output_index`, that entry of the prediction is differentiated, whatever `step` is.
        """
        step = 0 if step is None and self.is_backward else step
        start = resolve_index(step, self.steps, "step") - self.steps
        return Signals(
            self._about, self, partial(self._derivatives.compute_direction_gradient, self._position, step=start)
        )

    def gradient_log_norms(self, signal: str) -> Array:
        """Return log10 of the norm of the gradient of `signal` at each step, which is finite beyond float64's range.

        The gradient is that of the model's output at the step that this direction computes last: step 0 if it runs
        backward. An exact zero gives -inf.
        """
        return self._derivatives.compute_log_norms(
            self._position, self.resolve_name(signal), 0 if self.is_backward else -1
        )


def _get_layer_signal(passes: Sequence[DirectionTrace], signal: str) -> Array:
    return (
        passes[0][signal]
        if signal in passes[0].cell.inputs
        else concatenate_directions(
            [layer_direction[signal] for layer_direction in passes], len(passes[0].shapes[signal])
        )
    )


class LayerTrace(Signals):
    """The signals of one layer. Two directions are concatenated along the units, in input order, and share x."""

    def __init__(self, description: str, passes: Sequence[DirectionTrace]) -> None:
        shared_signals = [
            signal for signal in passes[0] if all(signal in layer_direction for layer_direction in passes)
        ]
        super().__init__(
            description,
            shared_signals,
            partial(_get_layer_signal, passes),
            [layer_direction.cell for layer_direction in passes],
        )
        self.directions = tuple(passes)


class Gradients(Signals):
    """The gradients of the last layer's signals, but "x" is the model's input. `layers` has those of each layer."""

    def __init__(self, description: str, layers: Sequence[Signals], model_input: Array | None = None) -> None:
        extras = {} if model_input is None else {"model_input": model_input}

        def compute_gradient(signal: str) -> Array:
            return extras[signal] if signal in extras else layers[0 if signal == "x" else -1][signal]

        super().__init__(description, [*layers[-1], *extras], compute_gradient, layers[-1]._cells)
        self.layers = tuple(layers)


class Trace(Signals):
    """A model's run. `trace[signal]` is steps × units, of the last layer; `layers` has each layer's signals."""

    def __init__(
        self, model: Model, x: Array, tokens: tuple[str, ...] | None = None, notes: tuple[str, ...] = ()
    ) -> None:
        self.model, self.steps, self.tokens = model, len(x), tokens
        self.layer_input = make_read_only(x)  # steps × features: all inputs of the first layer, flattened
        self.notes = notes  # what was left out of the input
        self.input_names: tuple[str, ...] | None = None  # of the first layer's features, from a table's header
        self.model_input_names: tuple[str, ...] | None = None  # of the whole model's input columns
        self.bypassed_layers: tuple[str, ...] = ()  # the model's upstream layers, if the input entered after them
        self.kept_steps: Sequence[bool] = (True,) * len(x)  # for each step of the batch: False if it is padding
        self.prediction_gradient: PredictionGradient | None = None  # set by `select_output`
        self.differentiate_prediction: Callable[[int], PredictionGradient] | None = None  # set by the framework's run
        records = run_layers(model, x)
        self._derivatives = Backpropagation(model, records)
        layers = []
        for index, layer in enumerate(model.layers):
            pairs = enumerate(zip(layer.directions, records[index], strict=True))
            passes = [
                DirectionTrace(layer_direction, record, (index, direction_index), self._derivatives)
                for direction_index, (layer_direction, record) in pairs
            ]
            layers.append(LayerTrace(f"{model.name}, layer {index}" if len(records) > 1 else model.name, passes))
        self.layers = tuple(layers)
        super().__init__(model.name, layers[-1], layers[-1].__getitem__)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}; steps: {self.steps:,}, layers: {len(self.layers)}>"

    @property
    def cell(self) -> Cell:
        """The cell of the last layer; of its forward direction if it has two."""
        return self.select().cell

    @cached_property
    def prediction(self) -> Array | None:
        """The model's first output array for this sample, or None if only its recurrent layers ran."""
        output_layer = self.model.output_layer
        return output_layer.compute_probabilities(self[self.cell.output]) if output_layer else None

    def select_output(self, output_index: int) -> Trace:
        """Return a copy whose gradients are those of the entry `output_index` of the flattened prediction."""
        option = format_option("output_index", output_index)
        if self.prediction is None:
            raise Error(
                f"{option}: {self.model.name} has no prediction, since no whole model ran or it returned no array for "
                "this sample. Pass a live PyTorch model to ld.capture, use a Keras model or file, or omit the option.",
                "output_index",
            )
        size = self.prediction.size
        if not -size <= output_index < size:
            raise Error(
                f"{option} is outside the prediction, which has size {size}. Use 0 to {size - 1}.", "output_index"
            )
        output_index %= size
        if self.prediction_gradient and self.prediction_gradient.output_index == output_index:
            return self
        trace = Trace(self.model, self.layer_input, self.tokens, self.notes)
        for name in ("prediction", "input_names", "model_input_names", "bypassed_layers", "kept_steps"):
            setattr(trace, name, getattr(self, name))
        value = float(self.prediction.flat[output_index])
        if output_layer := self.model.output_layer:
            seed = DirectionSeed(output_layer.compute_input_gradient(self[self.cell.output], output_index), {})
            trace._derivatives.seeds = seeds = {(len(self.layers) - 1, 0): seed}
            x_gradient = trace.gradients()["x"]
            trace.prediction_gradient = PredictionGradient(output_index, value, seeds, x_gradient, None)
        elif self.differentiate_prediction:
            trace.prediction_gradient = self.differentiate_prediction(output_index)
            trace._derivatives.seeds = trace.prediction_gradient.seeds
            if not math.isclose(trace.prediction_gradient.value, value, rel_tol=1e-2, abs_tol=1e-3):
                raise Error(
                    f"{option}: the model now predicts {trace.prediction_gradient.value:.4g} instead of {value:.4g}, "
                    "so its weights have changed or its forward pass is random. Run it again, without dropout.",
                    "output_index",
                )
        else:
            raise Error(f"{option}: a trace does not keep its model. Pass the option to ld.capture.", "output_index")
        return trace

    @cached_property
    def caveats(self) -> tuple[Caveat, ...]:
        """The assumptions and approximations behind the values. Figures and saved traces carry each as one sentence."""
        caveats, model = list(self.model.caveats), self.model
        if self.bypassed_layers and not any(caveat.key == "caveat_weights_only" for caveat in caveats):
            caveats.append(Caveat("caveat_layer_input", {"names": self.bypassed_layers}))
        if reset_steps := {
            step for layer in model.layers for layer_direction in layer.directions for step in layer_direction.resets
        }:
            caveats.append(Caveat("caveat_state_reset", {"steps": tuple(sorted(reset_steps))}))
        if self.tokens and model.vocabulary and (unknown := find_unknown_token(model.vocabulary)) in self.tokens:
            steps = tuple(step for step, token in enumerate(self.tokens) if token == unknown)
            caveats.append(Caveat("caveat_unknown_token", {"token": str(unknown), "steps": steps}))
        is_hand_designed = model.seed is None and model.example_input is not None  # such gates saturate on purpose
        if not is_hand_designed and (fraction := measure_saturation(self.layers[0].directions[0])):
            caveats.append(Caveat("caveat_saturated", {"percent": int(100 * fraction)}))
        return tuple(caveats)

    def select(
        self, layer: int | None = None, direction: Literal["forward", "backward"] | None = None
    ) -> DirectionTrace:
        """Return the trace of `layer` (by default the last) in `direction` (by default forward, or the only one)."""
        index, selected = select_direction(self.model, layer, direction)
        return next(item for item in self.layers[index].directions if item.is_backward == selected.is_backward)

    def gradients(self) -> Gradients:
        """Differentiate `trace[output][-1].sum()` by every signal at every step, in float64.

        With `output_index`, differentiate that entry of the prediction instead. Then "model_input" is the gradient of
        the model's own input or, for token ids, of the embedded input.
        """
        layers = [
            Signals(layer._about, layer, partial(self._derivatives.compute_layer_gradient, index))
            for index, layer in enumerate(self.layers)
        ]
        return Gradients(
            self.model.name, layers, self.prediction_gradient.model_input if self.prediction_gradient else None
        )

    def to_pandas(self, signals: str | Sequence[str] | None = None) -> Any:
        """Return the last layer's signals as a `pandas.DataFrame`: one row a step, and columns (signal, unit).

        The entries of a matrix or an image are numbered row by row.

        Args:
            signals: The names of the signals to include; by default all.
        """
        try:
            import pandas as pd
        except ImportError:
            raise Error("to_pandas needs pandas. Install it: pip install pandas") from None
        names = map(self.resolve_name, validate_options("trace", {"signals": signals}).selection.signals or self)
        frames = {name: pd.DataFrame(self[name].reshape(self.steps, -1)) for name in names}
        return pd.concat(frames, axis=1, names=["signal", "unit"]).rename_axis("step")

    def save(
        self,
        path: StrPath,
        *,
        signals: str | Sequence[str] | None = None,
        steps: str | slice | range | Sequence[int | None] | None = None,
        layer: int | None = None,
        direction: Literal["forward", "backward"] | None = None,
    ) -> Path:
        """Write the signals as .npz, .csv or .json: by default all of them, of every step, layer and direction."""
        from lstm_diagrams.runtime.trace_export import save_trace

        keywords = {"signals": signals, "steps": steps, "layer": layer, "direction": direction}
        return save_trace(self, path, validate_options("trace", keywords).selection)
