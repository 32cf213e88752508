"""Expand the one list or dict that a function of several subjects may be given."""

import os
from collections.abc import Mapping, Sequence
from typing import Any


def expand_subjects(subjects: Sequence[Any], has_rnn_option: bool) -> tuple[Sequence[Any], tuple[str, ...]]:
    """Return the subjects, and their names if a dict provides them. A state dict or a checkpoint stays one subject."""
    if len(subjects) == 1 and isinstance(subjects[0], list):
        return subjects[0], ()
    if len(subjects) != 1 or not isinstance(subjects[0], Mapping) or not subjects[0]:
        return subjects, ()
    values = list(subjects[0].values())
    has_networks = len(values) > 1 and not has_rnn_option  # with rnn=, a dict of modules is a checkpoint
    if all(_is_own_subject(value) or (has_networks and _is_recurrent_network(value)) for value in values):
        return values, tuple(map(str, subjects[0]))
    return subjects, ()


def _is_own_subject(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or type(value).__module__.startswith("lstm_diagrams.")


def _is_recurrent_network(value: Any) -> bool:
    from lstm_diagrams.importers.framework_types import is_instance, is_keras

    if is_keras(value):
        return True
    modules = value.modules() if is_instance(value, "torch.nn", "Module") else ()
    return any(is_instance(module, "torch.nn", name) for module in modules for name in ("RNNBase", "RNNCellBase"))
