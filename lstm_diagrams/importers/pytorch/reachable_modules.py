"""Find the PyTorch modules that a callable can reach, so that they can be named and instrumented before it runs."""

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.pytorch.contents import join_key

_MAX_DEPTH = 4
_MAX_CHILDREN = 200  # per container; a longer one is data


def find_reachable_objects(function: Any, args: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each reachable module with its dotted name, and each object that has a module as an attribute."""
    queue: deque[tuple[str, Any, int]] = deque(("", value, 0) for value in (function, *args))
    visited: dict[int, Any] = {}
    while queue:
        name, value, depth = queue.popleft()
        if id(value) in visited or depth > _MAX_DEPTH or inspect.ismodule(value) or inspect.isclass(value):
            continue
        visited[id(value)] = value
        if _is_module(value):
            yield name, value
            continue
        attributes = getattr(value, "__dict__", {})
        if any(map(_is_module, attributes.values())):
            yield name, value
        for key, child in islice(_list_children(value, attributes), _MAX_CHILDREN):
            queue.append((join_key(name, str(key)) if key != "" else name, child, depth + 1))


def restore_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    vars(owner).clear()
    vars(owner).update(attributes)


def _is_module(value: Any) -> bool:
    return is_instance(value, "torch.nn", "Module")


def _list_children(value: Any, attributes: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    if inspect.ismethod(value):
        yield "", value.__self__
    elif isinstance(value, partial):
        yield from (("", part) for part in (value.func, *value.args, *value.keywords.values()))
    elif inspect.isfunction(value):
        variables = inspect.getclosurevars(inspect.unwrap(value))
        yield from (dict(variables.globals) | dict(variables.nonlocals)).items()
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    else:
        yield from attributes.items()
