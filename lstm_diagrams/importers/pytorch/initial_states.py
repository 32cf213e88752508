"""Find initial states among the tensors that a file stores beside a recurrent module."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.pytorch.contents import CheckpointContents, LazyTensor, is_ancestor
from lstm_diagrams.importers.pytorch.recurrent import RecurrentWeights
from lstm_diagrams.runtime.layers import Array

# The whole name of a learned initial state, such as h0, c_init or initial_hidden. One group matches the state.
_STATE = r"(h|c)(?:x|idden|ell)?(?:_state)?"
_INITIAL_STATE_NAME = re.compile(rf"(?i)_?(?:{_STATE}_?(?:0|init)|init(?:ial)?_{_STATE})")
_POSSIBLE_STATE_NAME = re.compile(r"(?i)[hc]_?0|init|state$|hidden$")
_OTHER_ROLE = re.compile(r"(?i)weight|bias|gamma|beta|mean|std|var|scale|att|emb|table|mask|exp_avg|momentum")


class InitialStates(NamedTuple):
    """What a file implies about a module's initial states."""

    values: Mapping[str, Array]  # by state, where the file determines it
    unknown: Mapping[str, str]  # by state, the message of the error that a run without `initial` raises
    candidate_keys: Collection[str]


def find_initial_states(
    contents: CheckpointContents, name: str, module: RecurrentWeights, is_only_module: bool
) -> InitialStates:
    """Assign stored tensors to the states of the module `name`, by the exported graph or else by name and shape."""
    state_widths = {"h": module.output_size} | ({"c": module.hidden_size} if module.kind == "lstm" else {})
    description = contents.modules.get(name)
    wiring = description.wiring if description else None
    candidate_keys = [
        key for key, tensor in contents.tensors.items() if _is_candidate(key, tensor, name, state_widths.values())
    ]
    keys = wiring.initial_keys if wiring else {_parse_state_name(key): key for key in candidate_keys}
    row_counts = (1, sum(map(len, module.layers)))
    values = {
        state: contents.tensors[key].read().reshape(-1, state_widths[state])
        for state, key in keys.items()
        if key is not None and key in contents.tensors and state in state_widths
        if math.prod(contents.tensors[key].shape) in [count * state_widths[state] for count in row_counts]
    }
    is_unambiguous = wiring is not None or (is_only_module and len(keys) == len(candidate_keys))
    if not keys or (is_unambiguous and len(values) == len(keys)):
        return InitialStates(values, {}, candidate_keys)
    if wiring:
        cause = "its graph computes the initial state"
    else:
        cause = f"{', '.join(candidate_keys[:8])} could be an initial state"
    example_keys = {_parse_state_name(key) or "h": key for key in reversed(candidate_keys)}
    example = format_option("initial", {state: example_keys.get(state, 0) for state in state_widths})
    message = f"{cause}. Set each state to a stored tensor's name, to numbers or to 0, as in: {example}"
    return InitialStates({}, dict.fromkeys(state_widths, message), candidate_keys)


def _parse_state_name(key: str) -> str:
    """Return "h" or "c" if `key` is a conventional name of that initial state, else an empty string."""
    match = _INITIAL_STATE_NAME.fullmatch(key.rpartition(".")[2])
    return (match[1] or match[2]).lower() if match else ""


def _is_candidate(key: str, tensor: LazyTensor, module_name: str, state_widths: Collection[int]) -> bool:
    """Return whether a tensor is non-zero, has a state's width, and has no other evident role."""
    owner, _, tensor_name = key.rpartition(".")
    if not 1 <= len(tensor.shape) <= 3 or tensor.shape[-1] not in state_widths or _OTHER_ROLE.search(tensor_name):
        return False
    if tensor_name.isdigit():  # an element of a ParameterList or of a tuple (h, c)
        owner, _, tensor_name = owner.rpartition(".")
    is_matrix = len(tensor.shape) == 2 and tensor.shape[0] > 1
    if not _POSSIBLE_STATE_NAME.search(tensor_name) and (is_matrix or not is_ancestor(owner, module_name)):
        return False
    with suppress(Error):
        return bool(tensor.read().any())
    return True
