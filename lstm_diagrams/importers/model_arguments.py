"""Tell the keywords of capture from those of the user's model."""

import inspect
from typing import Any

import numpy as np

from lstm_diagrams.importers.framework_types import is_instance, is_keras


def pop_non_model_keyword(net: Any, kwargs: dict[str, Any], name: str) -> Any:
    """Remove and return `kwargs[name]`, or return None if it is absent or an input of `net`."""
    return kwargs.pop(name) if name in kwargs and not is_model_argument(net, name, kwargs[name]) else None


def is_model_argument(net: Any, name: str, value: Any) -> bool:
    """Return whether the keyword `name` is an input of `net`, or, for a model file, whether `value` is numeric."""
    if not callable(net):
        return getattr(value, "ndim", 0) > 0 and np.asarray(value).dtype.kind in "iuf"
    return any(parameter.name == name for parameter in _list_parameters(net))


def has_variadic_keywords(net: Any) -> bool:
    return callable(net) and any(parameter.kind == parameter.VAR_KEYWORD for parameter in _list_parameters(net))


def _list_parameters(net: Any) -> list[inspect.Parameter]:
    function = net.call if is_keras(net) else net.forward if is_instance(net, "torch.nn", "Module") else net
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function has no signature
        return []
