"""A model: cells with their weights, stacked in layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, overload

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.runtime.architecture import ModelArchitecture
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.initial_states import request_initial
from lstm_diagrams.runtime.layers import Array, Layer, LayerDirection
from lstm_diagrams.runtime.prediction import OutputLayer
from lstm_diagrams.runtime.run import run_model
from lstm_diagrams.runtime.signals import make_read_only
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.whole_model import WholeModel

if TYPE_CHECKING:
    from lstm_diagrams.runtime.batch_trace import BatchTrace


class Embedding(NamedTuple):
    """An embedding table, with one row for each token id."""

    name: str
    table: Array


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A stack of recurrent layers with their weights, as `ld.load` returns it."""

    layers: tuple[Layer, ...]
    name: str
    seed: int | None = None  # set if the weights are random
    is_approximate: bool = False  # the file's runtime rounds differently, as with quantized weights
    notes: tuple[str, ...] = ()  # the importer's assumptions and omissions, for `explain`
    caveats: tuple[Caveat, ...] = ()
    embedding: Embedding | None = None
    output_layer: OutputLayer | None = None  # makes the prediction without a framework
    vocabulary: Mapping[str, int] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    example_input: Array | None = None
    example_text: str | None = None
    resample_weights: Callable[[int], LayerDirection] | None = None  # samples random weights for a given input size
    validate_input: Callable[[Array, Sequence[str] | None, Model], None] | None = (
        None  # validates x and a text's tokens
    )
    source_layer: tuple[int, int] | None = None  # its index and the layer count, if it is one layer of a deeper model
    whole_model: WholeModel | None = None
    source: Any = None  # the path or the live model that it was read from
    architecture: ModelArchitecture | None = None  # recorded by a capture, which keeps no reference to the live model
    input_at: str | None = None  # the default of `run`'s parameter
    is_time_major: bool = False  # a batch is known to be steps × samples × features
    is_channels_last: bool = False  # the axis order of the images that `run` takes; signals have the channels first
    # The user's initial states, which also replace those that the framework computes.
    requested_initial: Mapping[str, Any] = field(default_factory=dict)
    # By state: the error message of a run at the layer, unless `initial` sets that state.
    unknown_initial: Mapping[str, str] = field(default_factory=dict)
    # Readers of the tensors that `initial` may name, as in h=h0.
    stored_tensors: Mapping[str, Callable[[], Array]] = field(default_factory=dict)

    def __repr__(self) -> str:
        layers = (
            " + ".join(
                f"{direction.cell.name}({direction.sizes[direction.cell.output]})" for direction in layer.directions
            )
            for layer in self.layers
        )
        weights = "" if self.seed is None else f", random weights of seed {self.seed}"
        return f"<Model {self.name}: {self.input_size or 'any number of'} inputs -> {' -> '.join(layers)}{weights}>"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    @property
    def input_size(self) -> int | None:
        """The number of input features, or None if random weights will be sampled to fit any input."""
        return None if self.resample_weights else self.layers[0].directions[0].input_size

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The shape of one step of the input: its features, or an image with the axes in the model's own order."""
        direction = self.layers[0].directions[0]
        shape = direction.shapes["x"] if len(direction.cell.inputs) == 1 else (direction.input_size,)
        return (*shape[1:], shape[0]) if self.is_channels_last else shape

    @property
    def weights(self) -> Mapping[str, Array]:
        """The last layer's parameters by name, such as "W_f": read-only, and outputs × inputs.

        A bidirectional layer gives those of its forward direction.
        """
        direction = min(self.layers[-1].directions, key=lambda direction: direction.is_backward)
        return MappingProxyType({name: make_read_only(array) for name, array in direction.weights.items()})

    @overload
    def run(self, x: Any = None, *, sample: Literal["all"], **keywords: Any) -> BatchTrace: ...
    @overload
    def run(self, x: Any = None, *, sample: int | None = None, **keywords: Any) -> Trace: ...
    def run(  # type: ignore[misc]  # the overloads differ only in `sample`
        self,
        x: Any = None,
        *,
        text: Any = None,
        initial: Mapping[str, Any] | None = None,
        tokens: Sequence[Any] | None = None,
        input_at: Literal["model", "layer"] | None = None,
        sample: int | Literal["all"] | None = None,
        window_size: int | None = None,
        lengths: Any = None,
    ) -> Trace | BatchTrace:
        """Compute every signal at every step, for `x`, for `text`, or else for the model's example input.

        Args:
            x: An array of steps × features, a batch, a data frame, a dict of columns or the path of a table.
            text: A text, which the model's vocabulary splits into tokens.
            initial: The states before the first step, by name: one number, or one for each unit.
            tokens: A label for each step.
            input_at: Whether the input enters the whole model or its first recurrent layer, where it fits both.
            sample: The index of the sequence to trace, if `x` is a batch. "all" gives a `BatchTrace`; `x` may then
                also be a list of sequences or a data loader, and `text` and `tokens` have an entry for each sample.
            window_size: Cut the table `x` into every run of this many rows, which makes a batch.
            lengths: With sample="all": the number of steps of each sample of a padded batch.

        Example:
            >>> ld.load("lstm", hidden_size=8).run([[1, 0], [0, 1]], initial={"c": 0.5})["h"].shape
            (2, 8)
        """
        keywords = {"input": x, "input_at": input_at, "sample": sample, "window_size": window_size}
        options = validate_options("trace", keywords)
        model = self.replace(input_at=options.model.input_at) if options.model.input_at else self
        if options.data.sample == "all" or (window_size and sample is None):
            from lstm_diagrams.runtime.batch_input import run_batch

            data = options.data._replace(text=text)
            return run_batch(request_initial(model, initial), data, lengths).with_tokens(tokens)
        if lengths is not None:
            raise Error('lengths applies to a whole batch. Add sample="all", or pass one sequence without its padding.')
        if window_size:
            from lstm_diagrams.runtime.input_routing import route_input

            model = request_initial(model, initial)
            return run_model(model, route_input(options.data, model), text, tokens=tokens)
        return run_model(model, x, text, initial, tokens, options.data.sample)
