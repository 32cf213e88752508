"""The lazily read tensors of a checkpoint or a live model, by dotted key."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error

QUANTIZED_MESSAGE = "the weights are quantized. Provide the model from before quantization, or its ONNX export."
_MAX_NAME_LENGTH = 500  # a longer name is truncated to its suffix


class LazyTensor(NamedTuple):
    """A tensor's shape, and a function that reads its values."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]
    identity: Hashable = None  # equal for tensors that share their memory


class ModuleInputs(NamedTuple):
    """What an exported graph records about a recurrent module's inputs."""

    upstream_layers: tuple[str, ...]
    table_key: str | None  # of the embedding that precedes them
    initial_keys: Mapping[str, str | None]  # for each non-zero initial state, its tensor's key; None if computed


class ModuleInfo(NamedTuple):
    """The attributes of a module that a state dict does not record."""

    class_name: str
    is_standard: bool | None  # uses a built-in recurrence; None for a subclass whose code is unavailable
    get_activation: Callable[[], str | None]  # of a simple RNN
    max_norm: tuple[float, float] | None = None  # an embedding's max_norm and norm_type
    batch_first: bool | None = None
    wiring: ModuleInputs | None = None


class TensorContainer(NamedTuple):
    """A dict, list or module. A child whose key is None takes the container's name."""

    children: Iterable[tuple[object, object]]
    module: ModuleInfo | None = None
    module_names: Iterable[object] = ()  # the keys of a state dict's `_metadata`


class CheckpointContents(NamedTuple):
    """All tensors of a model, with what the source records about its modules."""

    tensors: Mapping[str, LazyTensor]
    modules: Mapping[str, ModuleInfo] = {}
    metadata: Mapping[str, Any] = {}
    aliases: Mapping[str, str] = {}  # maps each further name of a shared module to its first name
    key_order: Sequence[str] = ()  # the tensors' keys in the order of their creation, if it is known
    module_names: frozenset[str] = frozenset()  # includes modules that have no tensors, where the file lists them


type ValueClassifier = Callable[[Any], LazyTensor | TensorContainer | None]


def make_unreadable_tensor(cause: str) -> LazyTensor:
    """Return a placeholder tensor whose `read` raises an Error with the message `cause`."""

    def raise_error() -> NoReturn:
        raise Error(cause)

    return LazyTensor((), raise_error)


def join_key(prefix: str, key: str) -> str:
    """Join `prefix` and `key` with a dot. `prefix` is empty at the top level."""
    return f"{prefix}.{key}" if prefix else key


def is_ancestor(prefix: str, name: str) -> bool:
    """Return whether the dotted `name` is `prefix` or lies below it."""
    return not prefix or f"{name}.".startswith(f"{prefix}.")


def get_activation_name(get_attribute: Callable[[str], object]) -> str | None:
    """Return a simple RNN's activation from its `mode` (nn.RNN) or `nonlinearity` (nn.RNNCell) attribute."""
    values = (value for value in map(get_attribute, ("mode", "nonlinearity")) if isinstance(value, str))
    return next((name for value in values if (name := value.lower().removeprefix("rnn_")) in ("tanh", "relu")), None)


def get_batch_first(get_attribute: Callable[[str], object]) -> bool | None:
    """Return a module's `batch_first` attribute, or None if it has none."""
    return value if isinstance(value := get_attribute("batch_first"), bool) else None


def get_max_norm(get_attribute: Callable[[str], object]) -> tuple[float, float] | None:
    """Return an embedding's `max_norm` and `norm_type` attributes, or None if they are not set."""
    max_norm, norm_type = get_attribute("max_norm"), get_attribute("norm_type")
    return (
        (float(max_norm), float(norm_type))
        if isinstance(max_norm, int | float) and isinstance(norm_type, int | float)
        else None
    )


def collect_tensors(root: object, classify: ValueClassifier) -> CheckpointContents:
    """Traverse the containers under `root` breadth-first, and map each tensor's dotted key to the tensor."""
    tensors: dict[str, LazyTensor] = {}
    modules: dict[str, ModuleInfo] = {}
    aliases: dict[str, str] = {}
    module_names: set[str] = set()
    visited: dict[int, tuple[str, object]] = {}  # the reference prevents reuse of a container's id
    queue: deque[tuple[str, TensorContainer, int]] = deque([("", TensorContainer([(None, root)]), 0)])
    while queue:
        prefix, container, depth = queue.popleft()
        for key, value in container.children:
            if (entry := classify(value)) is None:
                continue
            name = prefix if key is None else join_key(prefix, _format_key(key))[-_MAX_NAME_LENGTH:]
            if isinstance(entry, LazyTensor):
                tensors[name] = entry
            elif id(value) in visited:
                if entry.module:
                    aliases[name] = visited[id(value)][0]
            elif depth < limits.PICKLE_DEPTH:
                visited[id(value)] = name, value
                queue.append((name, entry, depth + 1))
                module_names.update(join_key(name, _format_key(module_key)) for module_key in entry.module_names)
                if entry.module:
                    modules[name] = entry.module
            if len(tensors) + len(aliases) + len(module_names) > limits.PYTORCH_NAMES:
                raise Error(f"the tensor count exceeds the limit of {limits.PYTORCH_NAMES:,}. Save only the weights.")
    all_module_names = frozenset({*module_names, *modules})
    return CheckpointContents(tensors, modules, aliases=aliases, key_order=list(tensors), module_names=all_module_names)


def _format_key(key: object) -> str:
    if isinstance(key, str):
        return key[-_MAX_NAME_LENGTH:]
    return str(key) if isinstance(key, int | float) and abs(key) < 2**63 else f"<{type(key).__name__} {id(key):x}>"
