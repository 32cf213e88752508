"""Select one of a file's recurrent modules or embedding tables, and reject an ambiguous selection."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.model import Embedding, Model

type EmbeddingTables = Mapping[str, tuple[Sequence[int], Callable[[], Array]]]  # each table's shape and reader

_MAX_EAGER_ELEMENTS = 1_000_000  # a table up to this size is read even if no text is provided


class ModuleCandidate(NamedTuple):
    """A recurrent module, or a connected stack of them, whose weights have not been read."""

    name: str
    summary: str
    read: Callable[[], Model]
    aliases: tuple[str, ...] = ()


def _find_matches(pattern: str, names: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the entries that `pattern` matches best: exactly, as a suffix, or as a substring."""
    predicates: list[Callable[[str], bool]] = [
        lambda name: name == pattern,
        lambda name: name.endswith((f".{pattern}", f"/{pattern}")),
        lambda name: f".{pattern}." in f".{name}.",
        lambda name: pattern in name,
        lambda name: pattern.casefold() in name.casefold(),
    ]
    matches = (
        [index for index, entry_names in enumerate(names) if any(map(predicate, entry_names))]
        for predicate in predicates
    )
    return next(filter(None, matches), [])


def _format_choices(entries: Sequence[str]) -> str:
    return "; ".join(entries[:20]) + ("; ..." if len(entries) > 20 else "")


def select_module(candidates: Sequence[ModuleCandidate], rnn: str | None, source: object) -> ModuleCandidate:
    """Return the candidate that `rnn` names, or the only one."""
    if not candidates:
        raise Error(
            f"{source}: found no LSTM, GRU or simple RNN. Trace a hand-written PyTorch cell with "
            "ld.capture(net, batch), or define a custom cell in a cell file (.toml)."
        )
    names = [(module.name, *module.aliases) for module in candidates]
    matches = candidates if rnn is None else [candidates[index] for index in _find_matches(rnn, names)]
    if len(matches) == 1:
        return matches[0]
    choices = _format_choices([f"'{module.name}' ({module.summary})" for module in matches or candidates])
    if rnn is None:
        raise Error(
            f"{source}: there are {len(matches)} recurrent modules. Choose one with {format_option('rnn')}: {choices}.",
            "rnn",
        )
    message = (
        f"{source}: {format_option('rnn', rnn)} fits {len(matches) or 'none'} of the recurrent modules. "
        f"Choose one of: {choices}."
    )
    if len(candidates) > 1:
        raise Error(message, "rnn")
    skip_or_reject(message, "rnn")
    return candidates[0]


def find_module_index(modules: Sequence[tuple[str, str, tuple[str, ...]]], rnn: str | None, source: object) -> int:
    """Return the index in `modules` of the (name, summary, aliases) entry that `rnn` matches."""
    candidates = [ModuleCandidate(name, summary, lambda: Model((), ""), aliases) for name, summary, aliases in modules]
    return candidates.index(select_module(candidates, rnn, source))


class _LazyTable:
    """A proxy for a large embedding table, which reads its values on first use."""

    def __init__(self, shape: Sequence[int], read: Callable[[], Array]) -> None:
        self.shape, self.size, self.ndim, self._read = tuple(shape), math.prod(shape), len(shape), cache(read)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        return self._read()[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._read(), dtype, copy=copy)


def has_text_input(options: ModelOptions) -> bool:
    """Return whether `options` request text input, now or in a later `Model.run`."""
    return options.text is not None or options.vocab is not None or options.embedding is not None


def select_embedding(tables: EmbeddingTables, width: int, options: ModelOptions, source: object) -> Embedding | None:
    """Return the table that `options.embedding` names, or else the only one with `width` columns.

    Multiple matches raise an error only for text input.
    """
    matches = [name for name, (shape, _) in tables.items() if len(shape) == 2 and shape[1] == width]
    needs_embedding = has_text_input(options)
    if (pattern := options.embedding) is not None:
        name_matches = [list(tables)[index] for index in _find_matches(pattern, [(name,) for name in tables])]
        if not name_matches:
            hint = (
                suggest_name(pattern, matches)
                if matches
                else f"No table has width {width}: use {format_option('input')}."
            )
            message = f"{source}: {format_option('embedding', pattern)} fits no table. {hint}"
            if len(matches) > 1:
                raise Error(message, "embedding")
            skip_or_reject(message, "embedding")
            return None
        if not (matches := [name for name in name_matches if name in matches]):
            raise Error(
                f"{source}: the table '{name_matches[0]}' has the shape {tuple(tables[name_matches[0]][0])}, "
                "but the recurrent "
                f"layer reads {width} features per step. Choose another {format_option('embedding')}, "
                f"or provide the layer's own {format_option('input')}.",
                "embedding",
            )
    if len(matches) > 1 and needs_embedding:
        choices = _format_choices([f"'{name}' ({tables[name][0][0]:,} × {width})" for name in matches])
        raise Error(
            f"{source}: {len(matches)} tables are candidates for the text embedding. Choose one with "
            f"{format_option('embedding')}: {choices}.",
            "embedding",
        )
    if len(matches) != 1:
        return None
    shape, read = tables[matches[0]]
    is_eager = needs_embedding or math.prod(shape) <= _MAX_EAGER_ELEMENTS
    return Embedding(matches[0], read() if is_eager else cast(Array, _LazyTable(shape, read)))
