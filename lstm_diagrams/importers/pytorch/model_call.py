"""One call of a PyTorch model, and where a sample is in it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lstm_diagrams.importers.sample_output import SampleIndex, find_first_array
from lstm_diagrams.runtime.prediction import GradientSeeds


class ModelCall(NamedTuple):
    """A model with its arguments, and the sample that is traced."""

    net: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sample: int


class SampleLocation(NamedTuple):
    """The indices of one sample in the model's input and output."""

    input_index: SampleIndex
    output_index: SampleIndex
    batch_size: int


type SeedFunction = Callable[[SampleLocation, int], GradientSeeds | None]  # given the output index


def find_first_tensor(value: Any) -> Any:
    """Return the first array in `value`, with a packed sequence padded to samples × steps × features."""
    from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

    array = find_first_array(value)
    return pad_packed_sequence(array, batch_first=True)[0] if isinstance(array, PackedSequence) else array
