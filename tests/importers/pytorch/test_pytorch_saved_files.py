"""Saved files give PyTorch's own h, or an error whose hint leads to it. These tests do not need PyTorch."""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lstm_diagrams as ld

FILES = Path(__file__).parents[2] / "pytorch_files"
TORCHSCRIPT = FILES / "torchscript"
TORCHSCRIPT_EXPECTED = dict(np.load(TORCHSCRIPT / "expected.npz"))
X = np.load(FILES / "x.npy")
VOCABULARY = FILES / "vocab.json"


def assert_h_equals(trace, expected):
    expected = np.load(FILES / f"{expected}.expected.npy") if isinstance(expected, str) else expected
    np.testing.assert_allclose(trace["h"], expected, rtol=0, atol=2e-6)


def make_state_dict(prefix="lstm.", input_size=3, **shapes):
    generator = np.random.default_rng(0)
    shapes = {f"{prefix}weight_ih_l0": (16, input_size), f"{prefix}weight_hh_l0": (16, 4)} | shapes
    return {key: generator.normal(size=shape).astype(np.float32) for key, shape in shapes.items()}


@pytest.mark.parametrize("name", sorted(path.name for path in TORCHSCRIPT.glob("*.*.pt")))
def test_torchscript_trace_matches_the_saved_output(name):
    kind, x = name.partition(".")[0], TORCHSCRIPT_EXPECTED["x"]
    assert_h_equals(ld.load(TORCHSCRIPT / name).run(x), TORCHSCRIPT_EXPECTED[kind])
    if "cell" not in kind:
        batch = np.stack([0 * x, x], axis=0 if kind == "batch_first" else 1)
        assert_h_equals(ld.load(TORCHSCRIPT / name).run(batch, sample=1), TORCHSCRIPT_EXPECTED[kind])


def test_torchscript_modules_are_selected_by_name():
    x = TORCHSCRIPT_EXPECTED["x"]
    with pytest.raises(ld.Error, match="3 recurrent modules"):
        ld.load(TORCHSCRIPT / "three_modules.pt")
    for name in ("rnn", "rnn2", "decoder.rnn"):
        trace = ld.load(TORCHSCRIPT / "three_modules.pt", rnn=name).run(x)
        assert_h_equals(trace, TORCHSCRIPT_EXPECTED[f"three_modules.{name}"])
    for name in (None, "rnn", "twin"):
        assert_h_equals(ld.load(TORCHSCRIPT / "twin.pt", rnn=name).run(x), TORCHSCRIPT_EXPECTED["twin"])


def test_torchscript_embeds_text():
    trace = ld.load(TORCHSCRIPT / "embedding.pt", vocab=list("abcd")).run(text="dab")
    assert_h_equals(trace, TORCHSCRIPT_EXPECTED["embedding"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torchscript/frozen.pt", "frozen"),
        ("torchscript/quantized_lstm.pt", "quantized"),
        ("torchscript/quantized_grucell.pt", "quantized"),
        ("sn_then_custom.pt", "parametrization.*live model"),
        ("keras_state_dict.pt", r"Keras model.*model\.save"),
    ],
)
def test_file_with_ambiguous_weights_is_rejected(name, message):
    with pytest.raises(ld.Error, match=message):
        ld.load(FILES / name)


def test_adapter_on_the_embedding_rejects_text_but_not_the_layer_input():
    for embedding in (None, "base_layer"):
        with pytest.raises(ld.Error, match=r"lora_embedding_A.*live model"):
            ld.load(FILES / "peft_lora.pt", vocab=VOCABULARY, embedding=embedding)
    assert ld.load(FILES / "peft_lora.pt").run(X).steps == len(X)


def test_adapter_on_the_recurrent_weights_is_rejected():
    with pytest.raises(ld.Error, match="adapter"):
        ld.load(make_state_dict("rnn.base_layer.", **{"rnn.lora_A.default.weight": (2, 3)}))


@pytest.mark.parametrize(
    ("name", "options"),
    [("tied.safetensors", {}), ("pruned_table.pt", {}), ("pruned_table.pt", {"embedding": "encoder"})],
)
def test_text_uses_the_effective_embedding(name, options):
    assert_h_equals(ld.load(FILES / name, vocab=VOCABULARY, **options).run(text="badge"), name.partition(".")[0])


def test_second_module_error_suggests_the_stack_that_matches_pytorch():
    path = FILES / "second_lstm.pt"
    with pytest.raises(ld.Error, match=r'rnn="lstm1\+lstm2"'):
        ld.load(path, rnn="lstm2", vocab=VOCABULARY)
    stack_trace = ld.load(path, rnn="lstm1+lstm2", vocab=VOCABULARY).run(text="badge")
    assert_h_equals(stack_trace, "second_lstm")
    lower_h = ld.load(path, rnn="lstm1", vocab=VOCABULARY).run(text="badge")["h"]
    with pytest.raises(ld.Error, match='input_at="layer"'):
        ld.load(path, rnn="lstm2").run(lower_h)
    assert_h_equals(ld.load(path, rnn="lstm2", input_at="layer").run(lower_h), "second_lstm")


def test_learned_initial_states_are_used():
    assert_h_equals(ld.load(FILES / "learned_h0.pt").run(X), "learned_h0")


def test_possible_initial_state_requires_initial():
    state_dict = make_state_dict(start=(1, 1, 4))
    model = ld.load(state_dict)
    with pytest.raises(ld.Error, match="start could be an initial state") as error:
        model.run(X)
    trace = model.run(X, initial=ast.literal_eval(str(error.value).partition("initial=")[2]))
    assert_h_equals(trace, ld.load(make_state_dict()).run(X, initial={"h": state_dict["start"]})["h"])


@pytest.mark.parametrize(
    "shapes", [{"mean": (3,), "std": (3,)}, {"norm.weight": (3,)}, {"pos_encoding": (1, 9, 3)}], ids=str
)
def test_tensor_that_may_transform_the_input_requires_input_at(shapes):
    with pytest.raises(ld.Error, match='input_at="layer"'):
        ld.load(make_state_dict(**shapes)).run(X)
    assert_h_equals(ld.load(make_state_dict(**shapes), input_at="layer").run(X), ld.load(make_state_dict()).run(X)["h"])


def test_input_matching_only_the_recurrent_layer_requires_no_option():
    trace = ld.load(make_state_dict(**{"projection.weight": (3, 7), "projection.bias": (3,)})).run(X)
    assert_h_equals(trace, ld.load(make_state_dict()).run(X)["h"])


def test_saved_module_records_that_its_batch_axis_is_second():
    assert_h_equals(ld.load(FILES / "seq_first.pt").run(FILES / "xb.npy", sample=2), "seq_first")


def test_spectral_norm_of_a_square_matrix_recovers_its_dim():
    assert_h_equals(ld.load(FILES / "spectral_dim1.pt", activation="tanh").run(X), "spectral_dim1")


SHARD_NAMES = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json", *SHARD_NAMES])
def test_shards_are_loaded_as_one_checkpoint(name):
    assert_h_equals(ld.load(FILES / "shard_nobias" / name).run(X), "shard_nobias")


def test_missing_shard_is_reported_and_the_index_is_optional(tmp_path):
    shutil.copy(FILES / "shard_nobias" / SHARD_NAMES[0], tmp_path)
    with pytest.raises(ld.Error, match=f"{SHARD_NAMES[1]} is missing"):
        ld.load(tmp_path / SHARD_NAMES[0])
    shutil.copy(FILES / "shard_nobias" / SHARD_NAMES[1], tmp_path)
    assert_h_equals(ld.load(tmp_path / SHARD_NAMES[0]).run(X), "shard_nobias")


@pytest.mark.parametrize("weight_map", [{"a": "../other.safetensors"}, {"a": 1}, [], {}])
def test_invalid_index_is_rejected(tmp_path, weight_map):
    (tmp_path / "model.index.json").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(ld.Error, match="weight_map"):
        ld.load(tmp_path)


def test_npz_with_pytorch_keys_matches_the_state_dict(tmp_path):
    np.savez(tmp_path / "weights.npz", **make_state_dict())
    assert_h_equals(ld.load(tmp_path / "weights.npz").run(X), ld.load(make_state_dict()).run(X)["h"])


def test_state_dict_figure_reports_its_assumptions():
    assert "lstm was read as a standard nn.LSTM" in ld.draw(FILES / "learned_h0.pt", input=X).to_svg()
    assert ld.load("char-lstm").run(text="a b").caveats == ()


def test_unscaled_prices_are_reported_as_saturated():
    assert "--scaler" in " ".join(map(str, ld.load(FILES / "prices.pt").run(FILES / "prices.csv").caveats))
