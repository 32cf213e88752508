"""Convert text to a model's input, using its vocabulary and embedding."""

import re
import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.runtime.layers import Array

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

_SPECIAL_TOKEN = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|_+[A-Z]+_*|PAD|UNK|[BES]OS")  # such as <s> or [PAD]
_UNKNOWN_TOKENS = (
    *(form.format(word) for form in ("<{}>", "[{}]", "_{}", "__{}__") for word in ("unk", "UNK", "oov", "OOV")),
    *("<unknown>", "<UNKNOWN>", "UNK", "xxunk"),
)


def encode_text(model: Model, text: str) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Return the id of each token of `text`, and the tokens."""
    vocabulary = model.vocabulary
    if vocabulary is None:
        raise Error(
            f"{format_option('text')}: {model.name} has no vocabulary. "
            f"Provide its tokens with {format_option('vocab', 'FILE')}, or use {format_option('input')}.",
            "text",
        )
    tokens = tokenize_text(text, vocabulary)
    ids = np.array([min(vocabulary[token], 2**62) for token in tokens], np.int64)
    if model.embedding and ids.max() >= len(model.embedding.table):
        token = tokens[ids.argmax()]
        raise Error(
            f"{format_option('vocab')} gives {token!r} the id {vocabulary[token]}, "
            f"but the embedding of {model.name} has "
            f"only {len(model.embedding.table)} rows. Provide the vocabulary that the model was trained with.",
            "vocab",
        )
    return ids, tokens


def embed_text(model: Model, text: str, one_hot_width: int | None = None) -> tuple[Array, tuple[str, ...]]:
    """Return the embedded or one-hot row of each token of `text`, and the tokens."""
    ids, tokens = encode_text(model, text)
    table = model.embedding.table if model.embedding else None
    token_count = max((model.vocabulary or {}).values()) + 1
    one_hot_width = one_hot_width or (token_count if model.resample_weights else _get_input_width(model))
    width = one_hot_width if table is None else table.shape[1]
    if len(ids) * width > limits.INPUT_VALUES:
        raise Error(
            f"{format_option('text')}: {len(ids):,} tokens exceed the limit of {limits.INPUT_VALUES:,} input values. "
            "Shorten the text.",
            "text",
        )
    if table is None:
        return _encode_one_hot(ids, width, model.name, token_count), tokens
    return table[ids], tokens


def _get_input_width(model: Model) -> int:
    first_direction = model.layers[0].directions[0]
    terms = [term for node in first_direction.cell.nodes.values() for term in node.terms if term.sources == ("x",)]
    return next((int(first_direction.weights[term.weight].shape[-1]) for term in terms if term.weight), 0)


def _encode_one_hot(ids: NDArray[np.int64], width: int, name: str, token_count: int) -> Array:
    if token_count != width:
        raise Error(
            f"{format_option('text')}: {name} has no embedding, and its {width} input features do not fit one-hot "
            f"vectors for {token_count} tokens. Provide the vectors with {format_option('input')} or, "
            f"if the file contains a table, name it with {format_option('embedding')}.",
            "text",
        )
    x = np.zeros((len(ids), width), np.float32)
    x[np.arange(len(ids)), ids] = 1
    return x


def tokenize_text(text: str, vocabulary: Mapping[str, int]) -> tuple[str, ...]:
    """Split `text` into characters, or into words if `vocabulary` holds words."""
    if split_text := getattr(vocabulary, "split_text", None):  # a tokenizer's file has its own rules
        return tuple(split_text(text))
    multicharacter_tokens = [token for token in vocabulary if len(token) > 1]
    special_tokens = sorted(filter(_SPECIAL_TOKEN.fullmatch, multicharacter_tokens), key=len, reverse=True)
    is_word_level = len(multicharacter_tokens) > len(special_tokens)
    if (
        is_word_level and " " in vocabulary and len(multicharacter_tokens) < len(vocabulary) / 2
    ):  # a character vocabulary with a few named tokens
        is_word_level = False
    markers = [re.escape(token) for token in special_tokens if token in text and not token.isalpha()]
    if is_word_level:
        token_pattern = re.compile("|".join([*markers, r"\w+(?:['’]\w+)*", r"\S"]))
        tokens = [
            token
            for word in text.split()
            for token in ([word] if _find_token(word, vocabulary) else token_pattern.findall(word))
        ]
    else:
        composed = unicodedata.normalize("NFC", text)
        normalized = composed if set(text) - vocabulary.keys() and set(composed) <= vocabulary.keys() else text
        tokens = re.findall("|".join([*markers, "."]), normalized, re.DOTALL)
    if not tokens:
        raise Error(f"{format_option('text')}: the text is empty. Provide at least one token.", "text")
    unknown_token = find_unknown_token(vocabulary)
    return tuple(
        _find_token(token, vocabulary) or unknown_token or _raise_unknown_token(token, step, vocabulary)
        for step, token in enumerate(tokens)
    )


def find_unknown_token(vocabulary: Mapping[str, int]) -> str | None:
    """Return the out-of-vocabulary token of `vocabulary`, such as <unk>, if it has one."""
    declared: str | None = getattr(vocabulary, "unknown_token", None)
    return next((token for token in (declared, *_UNKNOWN_TOKENS) if token in vocabulary), None)


def _find_token(token: str, vocabulary: Mapping[str, int]) -> str | None:
    """Return `token` in the Unicode normal form that `vocabulary` uses, or None if it is absent."""
    if token in vocabulary:
        return token
    return next(
        (
            form
            for form in (unicodedata.normalize(normal_form, token) for normal_form in ("NFC", "NFD"))
            if form in vocabulary
        ),
        None,
    )


def _raise_unknown_token(token: str, step: int, vocabulary: Mapping[str, int]) -> NoReturn:
    code_point = f" (U+{ord(token):04X})" if len(token) == 1 else ""
    with_ascii_quotes = token.translate(str.maketrans("“”‘’", "\"\"''"))
    close_matches = [
        form for form in (token.lower(), unicodedata.normalize("NFKC", with_ascii_quotes)) if form in vocabulary
    ]
    hint = (
        f"It has {close_matches[0]!r}: write that."
        if close_matches
        else f"Remove it, or use another {format_option('vocab')}."
    )
    raise Error(
        f"{format_option('text')}: the token {token[:60]!r}{code_point} at step {step} is not in the "
        f"vocabulary. {hint}",
        "text",
    )
