"""Statements that every figure, alt text and saved trace must carry, because the numbers depend on them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.common.file_io import list_templates, read_toml

# Each key is a phrase in templates/languages/. The comment lists its slots.
type CaveatKey = Literal[
    "caveat_weights_only",  # name, kind
    "caveat_assumed_forward",
    "caveat_layer_input",  # names
    "caveat_downstream",  # names
    "caveat_sample",  # sample
    "caveat_subsequence",  # sample, index, top
    "caveat_head",  # index, top
    "caveat_carried_state",  # sample
    "caveat_state_reset",  # steps
    "caveat_unknown_token",  # token, steps
    "caveat_saturated",  # percent
]

_MAX_LISTED = 4
_MAX_ITEM_LENGTH = 60


class Caveat(NamedTuple):
    """A phrase key and the values of its slots. A tuple in a slot is printed as a list."""

    key: CaveatKey
    slots: Mapping[str, str | int | tuple[str | int, ...]] = {}

    def format_slots(self) -> dict[str, str]:
        """Return each slot's value as text."""
        return {name: format_list(v if isinstance(v, tuple) else [v]) for name, v in self.slots.items()}

    def __str__(self) -> str:
        template: str = read_toml(list_templates("languages")["en"])[self.key]
        return template.format_map(self.format_slots())


def format_list(items: Sequence[str | int]) -> str:
    """Join the first few `items` with commas, and truncate long ones."""
    texts = [text if len(text) <= _MAX_ITEM_LENGTH else text[:_MAX_ITEM_LENGTH] + "…" for text in map(str, items)]
    return ", ".join([*texts[:_MAX_LISTED], "…"] if len(texts) > _MAX_LISTED else texts)
