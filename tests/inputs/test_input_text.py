"""Vocabularies in every form give the same ids, and text becomes the rows that those ids name."""

import json
import random

import numpy as np
import pytest

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.standard_cells import build_standard_direction
from lstm_diagrams.inputs.vocabulary import read_vocabulary
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Embedding, Model
from lstm_diagrams.runtime.text_embedding import embed_text, tokenize_text

TOKENS = ["[PAD]", " ", "a", "\u2028", "1", "猫"]
IDS = {token: number for number, token in enumerate(TOKENS)}


@pytest.fixture
def read(tmp_path):
    def read(text, name="vocab.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return read_vocabulary(tmp_path / name)

    return read


def create_model(vocabulary, rows=None, width=2):
    layer = Layer((build_standard_direction("rnn", "h", np.ones((1, width)), np.ones((1, 1))),))
    table = rows and Embedding("table", np.arange(rows * 2.0).reshape(rows, 2))
    return Model((layer,), "net", embedding=table, vocabulary=vocabulary and read_vocabulary(vocabulary))


@pytest.mark.parametrize(
    "value", [TOKENS, IDS, dict(enumerate(TOKENS)), *({k: form(v) for k, v in IDS.items()} for form in (str, float))]
)
def test_vocabulary_may_be_a_mapping_or_a_list(read, value):
    assert read_vocabulary(value) == read(json.dumps(value), "v.json") == read(json.dumps(value, indent=1)) == IDS


@pytest.mark.parametrize("start, end, tail", [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\n", "\n\n   \n")])
def test_text_vocabulary_has_one_token_per_line(read, start, end, tail):
    assert read(start + end.join(TOKENS) + tail) == IDS


def test_empty_lines_keep_ids_aligned(read):
    assert read("\n".join(["\n", " ", "a"])) == {"\n": 0, " ": 1, "a": 2}
    assert read("\n".join(["", "[UNK]", "the"]))["the"] == 2  # as Keras lists its padding token


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\na\n", "'a' has two ids, 0 and 2"),
        ("a\nb\n\nc\n", "line 3: the line is empty"),
        ("the 50\ncat 20\n", "an id or a count"),
        ('{"a": 0, "a": 1}', "occurs twice"),
        ('{"a": -1}', "not a non-negative integer"),
        ('{"a": 0,}', "not valid JSON"),
        ('["a", 1]', "not a string"),
        ("", "empty"),
    ],
)
def test_invalid_vocabulary_is_rejected(read, text, message):
    with pytest.raises(Error, match=message):
        read(text)


@pytest.mark.parametrize(
    ("vocabulary", "text", "tokens"),
    [
        (["<s>", *"ab <s>"], "<s>a b", ("<s>", "a", " ", "b")),
        (
            ["<unk>", "the", "cat", "don't", "a", ",", "u.s."],
            "the  cat, don't u.s.",
            ("the", "cat", ",", "don't", "u.s."),
        ),
        (["é", "\n"], "e\u0301\n", ("é", "\n")),
    ],
)
def test_text_is_split_into_characters_or_words(vocabulary, text, tokens):
    assert tokenize_text(text, read_vocabulary(vocabulary)) == tokens


def test_text_is_encoded_as_embedding_rows_or_one_hot_vectors():
    x, tokens = embed_text(create_model({"a": 1, "b": 2}, rows=3), "ba")
    assert (x.tolist(), tokens) == ([[4, 5], [2, 3]], ("b", "a"))
    assert embed_text(create_model(["a", "b"]), "ba")[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("subject", "text", "message"),
    [
        (create_model(None, rows=2), "a", "vocab="),
        (create_model(["a", "b", "c"]), "a", "no embedding"),
        (create_model(["a", "b"], rows=2), "a猫", r"'猫' \(U\+732B\) at step 1"),
        (create_model(["the", "cat"], rows=2), "The cat", "'The' at step 0.*It has 'the'"),
        (create_model({"a": 5}, rows=2), "a", "only 2 rows"),
        (create_model(["a"], rows=2), "", "empty"),
    ],
)
def test_error_names_the_missing_token_or_option(subject, text, message):
    with pytest.raises(Error, match=message):
        embed_text(subject, text)


def test_fuzzed_vocabulary_loads_or_raises_error(read):
    rng = random.Random(0)
    for _ in range(500):
        text = list(rng.choice([json.dumps(IDS), json.dumps(TOKENS), "\n".join(TOKENS)]))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text) + 1)
            text[start : start + rng.randrange(6)] = rng.choice([*'\n ",:[]{}1', "", "null", "1e9", "[]"])
        try:
            vocabulary = read("".join(text))
        except Error:
            continue
        assert all(isinstance(token, str) and number >= 0 for token, number in vocabulary.items())
