"""Recognise a framework's objects without importing the framework."""

import sys
from typing import Any


def is_instance(subject: Any, module: str, name: str) -> bool:
    """Return whether `subject` is a `module.name`, without importing `module`."""
    return isinstance(subject, getattr(sys.modules.get(module), name, ()))


def is_keras(subject: Any) -> bool:
    """Return whether `subject` is a Keras layer or model. With the torch backend it is also a PyTorch module."""
    return any(is_instance(subject, f"{package}.layers", "Layer") for package in ("keras", "tf_keras"))
