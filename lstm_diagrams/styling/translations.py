"""Load the translated messages of figures, from a built-in language or a user's file."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from unicodedata import normalize

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import StrPath, check_keys, check_user_file, list_templates, read_toml

PLACEHOLDER_PATTERN = re.compile(r"\{([a-z_]{2,})\}")  # one letter in braces is maths
_RETIRED_KEYS = ("pooled_steps", "pooled_unevenly", "pooled_units")  # stored language files may still have them
_ALIASES = {"zh": "zh-Hans", "zh-cn": "zh-Hans", "zh-sg": "zh-Hans", "zh-tw": "zh-Hant", "zh-hk": "zh-Hant"}


class MessageCatalogue(NamedTuple):
    """Message templates by key. `script` is the built-in language whose fonts typeset them."""

    script: str
    messages: Mapping[str, str]

    def __call__(self, key: str, /, **values: object) -> str:
        """Return the message `key` with its placeholders replaced by `values`."""
        return PLACEHOLDER_PATTERN.sub(lambda match: str(values.get(match[1], match[0])), self.messages[key])


def load_message_catalogue(name_or_path: StrPath = "en") -> MessageCatalogue:
    """Return the catalogue of the built-in language `name_or_path`, or the one read from that path."""
    text = os.fspath(name_or_path)
    if name := _resolve_language_tag(text):
        return _load_built_in_language(name)
    check_user_file(text, "language", list_templates("languages"))
    return _read_language_file(text)


def _resolve_language_tag(text: str) -> str | None:
    """Return the built-in language for a tag such as zh_TW or ja-JP, or None."""
    tag = text.strip().lower().replace("_", "-")
    names_by_tag = {name.lower(): name for name in list_templates("languages")} | _ALIASES
    return names_by_tag.get(tag) or names_by_tag.get(re.sub(r"-[a-z]{2}$", "", tag))


@cache
def _load_built_in_language(name: str) -> MessageCatalogue:
    return MessageCatalogue(name, read_toml(list_templates("languages")[name]))


def _read_language_file(path: str) -> MessageCatalogue:
    """Read a language file, whose messages override those of its base language. Reject unknown placeholders."""
    table: dict[str, Any] = read_toml(path)
    base_tag = str(table.pop("base", "en"))
    if not (name := _resolve_language_tag(base_tag)):
        hint = suggest_name(base_tag, list_templates("languages"))
        raise Error(f"{path}: the base '{base_tag}' is not a built-in language. {hint}")
    base = _load_built_in_language(name)
    table = {key: message for key, message in table.items() if key not in _RETIRED_KEYS}
    check_keys(table, base.messages, path)
    for key, message in table.items():
        if not isinstance(message, str) or (base.messages[key].strip() and not message.strip()):
            raise Error(f"{path}: {key} must be a non-empty string in quotes, got {message!r:.40}.")
        allowed_placeholders = PLACEHOLDER_PATTERN.findall(base.messages[key])
        for placeholder in PLACEHOLDER_PATTERN.findall(re.sub(r"\$[^$]*\$", "", message)):
            if placeholder not in allowed_placeholders:
                allowed_list = ", ".join(f"{{{other}}}" for other in allowed_placeholders) or "none"
                raise Error(
                    f"{path}: {key} has no placeholder {{{placeholder}}}. Its placeholders are: {allowed_list}."
                )
    return MessageCatalogue(
        base.script, {**base.messages, **{key: normalize("NFC", text) for key, text in table.items()}}
    )
