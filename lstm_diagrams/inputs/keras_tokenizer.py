"""Read the JSON that Keras's `Tokenizer.to_json()` writes, and split text as that tokenizer does."""

from collections.abc import Mapping
from typing import Any

from lstm_diagrams.common.errors import Error


class TokenizerVocabulary(dict[str, int]):
    """The ids below a Tokenizer's `num_words`, with its rules for splitting text."""

    def __init__(self, word_index: Mapping[str, int], config: Mapping[str, Any], source: str) -> None:
        try:
            max_count = config.get("num_words")
            self.unknown_token = config.get("oov_token")
            self._is_lowercased, self._is_character_level = config.get("lower", True), config.get("char_level")
            self._separator = config.get("split", " ")
            self._filters = str.maketrans(dict.fromkeys(config.get("filters") or "", self._separator))
            if not (self._separator and isinstance(self._separator, str)):
                raise ValueError(self._separator)
            super().__init__(
                (token, index)
                for token, index in word_index.items()
                if not max_count or index < max_count or token == self.unknown_token
            )
        except TypeError, ValueError:
            raise Error(
                f"{source}: the Tokenizer's num_words, filters or split is invalid. "
                "Save it again with tokenizer.to_json()."
            ) from None

    def split_text(self, text: str) -> tuple[str, ...]:
        """Return the tokens of `texts_to_sequences`: an unknown word becomes `oov_token`, or is dropped without one."""
        text = text.lower() if self._is_lowercased else text
        words = text if self._is_character_level else filter(None, text.translate(self._filters).split(self._separator))
        candidates = (word if word in self else self.unknown_token for word in words)
        tokens = tuple(token for token in candidates if isinstance(token, str) and token in self)
        if not tokens:
            raise Error("the Tokenizer drops every token of this text. Use a word of its vocabulary.", option="text")
        return tokens
