"""A read-only mapping from signals to arrays, which computes each when it is first asked for."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.runtime.layers import Array, LayerDirection


class UnknownSignalError(Error, KeyError):
    """Also a KeyError, so that `in` and `get` work as in any mapping."""

    __str__ = Error.__str__


def get_signal_sizes(layer_direction: LayerDirection) -> dict[str, int]:
    """Return the entry count of each signal of `layer_direction`, including pre-activations, without running it."""
    flow = layer_direction.dataflow
    return {signal: math.prod(flow.shapes[signal]) for signal in flow.signals}


def make_read_only(array: Array) -> Array:
    """Return a view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def _normalize_name(name: str) -> str:
    normalized = name.replace("⊙", "*").replace("σ", "sigmoid").replace("−", "-")
    return "".join(normalized.split()).replace("[t]", "")


def _group_by_role(names: Collection[str], cells: Sequence[Cell]) -> dict[str, list[str]]:
    signals_by_role: dict[str, list[str]] = {}
    for roles in map(find_roles, cells):
        pairs = [
            *((roles.get_role(signal), signal) for signal in names),
            *(("memory", signal) for signal in roles.memories),
        ]
        for role, signal in pairs:
            if role and signal in names and signal not in signals_by_role.setdefault(role, []):
                signals_by_role[role].append(signal)
    return signals_by_role


def _find_matches(name: str, names: Collection[str], cells: Sequence[Cell]) -> list[str]:
    """Return the signals that `name` may refer to. A signal's name takes precedence over a role's."""
    if name in names:
        return [name]
    normalized = [candidate for candidate in names if _normalize_name(candidate) == _normalize_name(name)]
    role = re.sub(r"[ _-]?(gate|state)$", "", name.strip().lower()) or "gate"
    return normalized[:1] or _group_by_role(names, cells).get("memory" if role == "cell" else role, [])


def find_signal(name: object, names: Collection[str], cells: Sequence[Cell], description: str) -> str:
    """Return the signal that `name` refers to: a signal name, ignoring whitespace, or a role with a single signal."""
    matches = _find_matches(str(name), names, cells)
    if len(matches) > 1:
        raise UnknownSignalError(
            f"{description} has several signals in the role '{name}'. Choose from: {', '.join(matches)}."
        )
    if not matches:
        raise UnknownSignalError(
            f"{description} has no signal '{name}'. {suggest_name(str(name), [*names, *_group_by_role(names, cells)])}"
        )
    return matches[0]


class Signals(Mapping[str, Array]):
    """A lazy mapping of signals. Lookup ignores whitespace and accepts roles: `forget` finds `f`."""

    def __init__(
        self, description: str, names: Iterable[str], compute: Callable[[str], Array], cells: Sequence[Cell] = ()
    ) -> None:
        self._about, self._names, self._compute = description, dict.fromkeys(names), compute
        self._cells: Sequence[Cell] = names._cells if isinstance(names, Signals) else cells
        self._computed: dict[str, Array] = {}

    def resolve_name(self, name: str) -> str:
        """Return the canonical name of the signal `name`."""
        return find_signal(name, self._names, self._cells, self._about)

    def __getitem__(self, name: str) -> Array:
        signal = self.resolve_name(name)
        if signal not in self._computed:
            self._computed[signal] = make_read_only(self._compute(signal))
        return self._computed[signal]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(_find_matches(name, self._names, self._cells)) == 1

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        named = [name for name in self._names if name.isidentifier()]
        return (
            f"<{type(self).__name__} of {self._about}: {', '.join(named)} and {len(self) - len(named)} unnamed signals>"
        )
