"""The layers before and after a model's recurrent layers, and which recurrent outputs they read."""

from typing import Literal, NamedTuple

# Which outputs of the last recurrent layer are read: those of every step, those of the last step, or each direction's
# final state, which for a backward direction is that of the first step.
type Readout = Literal["sequence", "last", "final"]


class OuterLayer(NamedTuple):
    """A layer outside the recurrent ones. `name` is the framework's, or empty if only its `kind` is known."""

    kind: Literal["embedding", "dense", "other"]
    name: str = ""
    activation: str = ""
    width: int | None = None  # of its output
    mixes_steps: bool = False  # it is not known to apply to each step separately


class ModelArchitecture(NamedTuple):
    """`before` and `after` are in the order of the data flow. `readout` is None if the model does not determine it."""

    before: tuple[OuterLayer, ...] = ()
    readout: Readout | None = None
    after: tuple[OuterLayer, ...] = ()
    step_count: int | None = None  # of the sequence that the first recurrent layer was built for
