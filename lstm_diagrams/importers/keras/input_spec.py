"""Describe the inputs of a Keras model."""

from typing import Literal, NamedTuple

from lstm_diagrams.importers.keras.layer_specs import KerasConfig, read_tuple


class InputSpec(NamedTuple):
    """One input of a model."""

    name: str
    batch_shape: tuple[int | None, ...] | None
    dtype: str
    is_embedded: bool = False

    @property
    def kind(self) -> Literal["features", "token_ids", "strings", "unknown"]:
        if self.batch_shape is None:
            return "unknown"
        if self.dtype == "string":
            return "strings"
        is_integer_sequence = "int" in self.dtype and len(self.batch_shape) == 2
        return "token_ids" if self.is_embedded or is_integer_sequence else "features"

    @property
    def sample_shape(self) -> tuple[int | None, ...] | None:
        """The shape of one sample. Its time axis is free, so that a sequence of another length skips no layer."""
        if self.batch_shape is None:
            return None
        shape = self.batch_shape[1:]
        has_time_axis = len(shape) > 1 or (len(shape) == 1 and self.kind == "token_ids")
        return (None, *shape[1:]) if has_time_axis else shape


def read_input_spec(entry: KerasConfig) -> InputSpec:
    """Return the input specification in `entry`: an InputLayer, or the first layer of a Keras 2 Sequential model."""
    config = entry["config"]
    shape = read_tuple(config.get("batch_shape") or config.get("batch_input_shape"))
    return InputSpec(config.get("name", ""), shape or None, str(config.get("dtype")))
