"""Read the tokens of a model's vocabulary, with their ids."""

import numbers
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import read_text
from lstm_diagrams.inputs.field_types import normalize_field, quote_field
from lstm_diagrams.inputs.keras_tokenizer import TokenizerVocabulary
from lstm_diagrams.inputs.records import is_list, parse_json

_FORMAT_HINT = 'Use a JSON map such as {"a": 0, "b": 1}, a JSON list, one token a line, or a Keras Tokenizer file.'


def read_vocabulary(value: Any) -> Mapping[str, int]:
    """Return the token-to-id mapping of `value`, which is a file, a mapping or a list."""
    source = format_option("vocab")
    if isinstance(value, str | os.PathLike):
        source = os.fspath(value)
        text = read_text(source, limits.VOCABULARY_BYTES)
        value = parse_json(text, source) if _is_json(source, text) else _split_token_lines(text, source)
    if isinstance(value, str) and value.startswith("{"):  # json.dump(tokenizer.to_json(), file) encodes twice
        value = parse_json(value, source)
    if isinstance(value, Mapping) and value.get("class_name") == "Tokenizer" and "config" in value:
        config = value["config"] if isinstance(value["config"], Mapping) else {}
        word_index = parse_json(str(config.get("word_index", "{}")), source)
        return TokenizerVocabulary(_index_tokens(word_index, source), config, source)
    return _index_tokens(value, source)


def _index_tokens(value: Any, source: str) -> dict[str, int]:
    if not isinstance(value, Mapping) and not is_list(value):
        raise Error(f"{source}: this is not a vocabulary. {_FORMAT_HINT}")
    vocabulary: dict[str, int] = {}
    for token, token_id in _list_token_ids(value, source):
        if not isinstance(token, str):
            raise Error(f"{source}: the token with id {token_id} is not a string. {_FORMAT_HINT}")
        if token and vocabulary.setdefault(token, token_id) != token_id:
            raise Error(f"{source}: the token {token!r} has two ids, {vocabulary[token]} and {token_id}. Remove one.")
        vocabulary.setdefault(token, token_id)
    if not any(vocabulary):
        raise Error(f"{source}: the vocabulary is empty. {_FORMAT_HINT}")
    return vocabulary


def _is_json(path: str, text: str) -> bool:
    """Return whether `text` is JSON, rather than one token per line starting with a token such as [PAD] or {."""
    prefix = "".join(text[:200].split())
    return Path(path).suffix.lower() == ".json" or (prefix[:2] in ('{"', '["') and text.rstrip()[-1] in "]}")


def _split_token_lines(text: str, source: str) -> list[str]:
    """Return one token for each line. Only a line feed ends a line, and an empty line keeps its id."""
    lines = re.sub(r"(?m)^[ \t]{2,}$", "", text).rstrip("\n").split("\n")
    if "\0" in text:
        raise Error(f"{source}: the file is not UTF-8 text. Save it again with the encoding UTF-8.")
    if len(lines) > 1 and all(
        len(line.split()) == 2 and _parse_token_id(line.split()[1]) is not None for line in lines
    ):
        raise Error(f"{source}: each line has a number after its token, which may be an id or a count. {_FORMAT_HINT}")
    # An unescaped line feed token appears as two empty lines.
    empty_indices = [index for index, line in enumerate(lines) if not line]
    is_character_level = sum(len(line) == 1 for line in lines) > (len(lines) - len(empty_indices)) / 2
    if is_character_level and len(empty_indices) == 2 and empty_indices[1] == empty_indices[0] + 1:
        lines[empty_indices[0] : empty_indices[1] + 1] = ["\n"]
    elif len(empty_indices) > 1 or (empty_indices and empty_indices[0] > 1):
        raise Error(
            f"{source}, line {empty_indices[-1] + 1}: the line is empty, so the ids after it are ambiguous. "
            "Delete it, or put a token such as <unused> there."
        )
    return [line.strip(" \t") or line for line in lines]


def _parse_token_id(value: Any) -> int | None:
    if isinstance(value, str):
        return int(normalize_field(value)) if normalize_field(value).isdecimal() and len(value) < 19 else None
    is_integer = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_integer and not isinstance(value, bool) and int(value) >= 0 else None


def _list_token_ids(value: Any, source: str) -> Iterable[tuple[Any, int]]:
    if not isinstance(value, Mapping):
        return ((token, token_id) for token_id, token in enumerate(value))
    if all(isinstance(token, str) and _parse_token_id(key) is not None for key, token in value.items()):
        value = [(token, key) for key, token in value.items()]
    pairs = []
    for token, raw_id in value.items() if isinstance(value, Mapping) else value:
        if (token_id := _parse_token_id(raw_id)) is None:
            raise Error(f"{source}: the id of {quote_field(token)} is not a non-negative integer. {_FORMAT_HINT}")
        pairs.append((token, token_id))
    return pairs
