"""Read a pickle as plain data, without importing or calling any global that it references."""

import pickle
from collections.abc import Callable
from typing import IO, Any, ClassVar

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.storage import CORRUPT_FILE_MESSAGE

STORAGE_STUB_NAME = "persistent storage"  # no global has a space in its name


class PickleStub:
    """A placeholder for any object or call in a pickle, which records its arguments, items and state."""

    name = ""  # the class or function, with its module
    arguments: tuple[Any, ...]
    entries: list[tuple[Any, Any]]  # items that were set or appended
    state: Any = None

    def __new__(cls, /, *arguments: Any, **_: Any) -> PickleStub:
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, []
        return self

    def __call__(self, /, *arguments: Any) -> PickleStub:
        return PickleStub(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, value: Any) -> None:
        self.entries.append((len(self.entries), value))

    add = append


class _IdentityHashedTuple(tuple[Any, ...]):
    """A tuple hashed by identity. Hashing nested tuples by value can take exponential time or overflow the stack."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _wrap_tuple_opcode(opcode: bytes) -> Callable[[Any], None]:
    load = pickle._Unpickler.dispatch[opcode[0]]

    def load_tuple(unpickler: Any) -> None:
        load(unpickler)
        unpickler.stack[-1] = _IdentityHashedTuple(unpickler.stack[-1])

    return load_tuple


class _StubUnpickler(pickle._Unpickler):
    """Resolves globals to stubs. The C unpickler is avoided because a corrupt memo index makes it exhaust memory."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **{code[0]: _wrap_tuple_opcode(code) for code in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)},
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]],  # allocates only the bytes present
    }

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")
        self.classes: dict[str, type[PickleStub]] = {}
        self.storages: list[PickleStub] = []

    def find_class(self, module: str, name: str) -> type[PickleStub]:
        if (qualified_name := f"{module}.{name}") not in self.classes:
            self.classes[qualified_name] = type("PickleStub", (PickleStub,), {"name": qualified_name})
        return self.classes[qualified_name]

    def get_extension(self, code: int) -> None:
        raise Error(CORRUPT_FILE_MESSAGE)  # the extension cache is global, and contains real objects

    def persistent_load(self, persistent_id: Any) -> Any:
        if persistent_id[0] == "module":  # the legacy format stores a class together with its source
            return persistent_id[1]
        self.storages.append(storage := PickleStub(*persistent_id[1:]))
        storage.name = STORAGE_STUB_NAME
        return storage


def get_global_name(value: object) -> str:
    """Return the qualified name of the global that `value` represents or was created by, else an empty string."""
    return (
        value.name
        if isinstance(value, PickleStub) or (isinstance(value, type) and issubclass(value, PickleStub))
        else ""
    )


def read_pickle(file: IO[bytes]) -> tuple[Any, list[PickleStub]]:
    """Return the object of the next pickle in `file`, and the storages that it references."""
    unpickler = _StubUnpickler(file)
    try:
        return unpickler.load(), unpickler.storages
    except Exception:  # pickle documents no narrower exception type
        raise Error(CORRUPT_FILE_MESSAGE) from None
