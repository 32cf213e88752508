"""Unusual, corrupt and non-Keras HDF5 files. These tests do not import Keras."""

import io
import json
import random
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.loader import load_model

h5py = pytest.importorskip("h5py")

MODELS = Path(__file__).parents[2] / "models"
ZIPPED = MODELS / "keras3_lstm_stack" / "model.keras"
LEGACY = MODELS / "keras2_lstm_hard_sigmoid" / "model.h5"
WEIGHTS_ONLY = MODELS / "keras3_gru_reset_before_weights" / "model.weights.h5"
KERNEL = "layers/gru/cell/vars/0"


def load_subject(path, **options):
    return load_model(path, validate_options("load", options).model)


def assert_matches_case(model, original):
    h = model.run(np.load(original.parent / "x.npy"))["h"]
    np.testing.assert_allclose(h, np.load(original.parent / "expected.npz")["h"], rtol=0, atol=2e-5)


def open_editable_copy(original, directory):
    return h5py.File(shutil.copy(original, directory), "r+")


def rewrite_archive(directory, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(ZIPPED) as source, zipfile.ZipFile(directory / "model.keras", "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, changes.get(name, source.read(name)))
    return directory / "model.keras"


def read_archive_config():
    with zipfile.ZipFile(ZIPPED) as archive:
        return json.loads(archive.read("config.json"))


def write_legacy_weights(path, layers, version="2.2.4"):
    """Write a weights-only file as Keras 2 did."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.attrs.update({"keras_version": version, "layer_names": [name.encode() for name in layers]})
        for name, shapes in layers.items():
            group = file.create_group(name)
            group.attrs["weight_names"] = [f"{name}/{weight}:0".encode() for weight in shapes]
            for weight, shape in shapes.items():
                group[f"{name}/{weight}:0"] = rng.normal(size=shape).astype("float32")
    return path


LSTM = {"kernel": (2, 8), "recurrent_kernel": (2, 8), "bias": (8,)}
ACTIVATIONS = {"activation": "tanh", "gate_activation": "sigmoid"}


def test_keras_2_weights_require_both_activations_and_set_the_slope(tmp_path):
    with open_editable_copy(LEGACY, tmp_path) as file:
        del file.attrs["model_config"]
    path = tmp_path / LEGACY.name
    with pytest.raises(Error, match=r"Set activation= .* and gate_activation="):
        load_subject(path)
    with pytest.raises(Error, match="Set gate_activation="):
        load_subject(path, activation="tanh")
    assert_matches_case(load_subject(path, activation="tanh", gate_activation="hard_sigmoid"), LEGACY)


def test_config_without_keras_version_requires_the_hard_sigmoid_slope(tmp_path):
    with open_editable_copy(LEGACY, tmp_path) as file:
        del file.attrs["keras_version"], file["model_weights"].attrs["keras_version"]
    with pytest.raises(Error, match=r"hard_sigmoid\(0.2\)"):
        load_subject(tmp_path / LEGACY.name)
    assert_matches_case(load_subject(tmp_path / LEGACY.name, gate_activation="hard_sigmoid(0.2)"), LEGACY)


@pytest.mark.parametrize(
    ("name", "weights", "is_stacked"),
    [("dropout_1", {}, True), ("activation_1", {}, False), ("dense", {"kernel": (2, 2)}, False)],
)
def test_intermediate_layer_in_legacy_weights_determines_stacking(name, weights, is_stacked, tmp_path):
    path = write_legacy_weights(
        tmp_path / "w.h5", {"z": LSTM, name: weights, "a": LSTM, "attention": {"attention_U": (2,)}}
    )
    if is_stacked:
        assert [layer.name for layer in load_subject(path, **ACTIVATIONS).layers] == ["z", "a"]
    else:
        with pytest.raises(Error, match="2 recurrent modules"):
            load_subject(path, **ACTIVATIONS)


def prefix_weight_names(**layers):
    return {f"{name}/{weight}": shape for name, weights in layers.items() for weight, shape in weights.items()}


def test_save_order_of_frozen_nested_weights_does_not_reverse_the_stack(tmp_path):
    def load_layer_names(rnn=None, **layers):
        model = load_subject(
            write_legacy_weights(tmp_path / "w.h5", {"m": prefix_weight_names(**layers)}), rnn=rnn, **ACTIVATIONS
        )
        return [layer.name for layer in model.layers]

    assert load_layer_names(lstm_1=LSTM, lstm={**LSTM, "kernel": (3, 8)}) == ["m/lstm", "m/lstm_1"]
    assert load_layer_names(top=LSTM, low={**LSTM, "kernel": (3, 8)}) == ["m/low", "m/top"]
    assert load_layer_names("m/low+m/top", top=LSTM, low=LSTM) == ["m/low", "m/top"]
    with_dense = {"lstm": {**LSTM, "kernel": (3, 8)}, "lstm_1": LSTM, "dense": {"kernel": (2, 2)}}
    for layers in {"top": LSTM, "low": LSTM}, {"lstm": LSTM, "lstm_1": LSTM}, with_dense:
        with pytest.raises(Error, match=r'rnn="m/\w+\+m/\w+"'):
            load_layer_names(**layers)
    layers = prefix_weight_names(conv={"kernel": (1, 2, 2)}, lstm=LSTM, words={"embeddings": (3, 2)})
    with pytest.raises(Error, match="text cannot reach"):
        load_subject(write_legacy_weights(tmp_path / "w.h5", {"m": layers}), vocab=["a", "b", "c"], **ACTIVATIONS)


def test_legacy_embedding_is_used_only_if_adjacent_to_the_layer(tmp_path):
    table = {"words": {"embeddings": (3, 2)}}
    assert (
        load_subject(write_legacy_weights(tmp_path / "w.h5", {**table, "lstm": LSTM}), **ACTIVATIONS).embedding.name
        == "words"
    )
    path = write_legacy_weights(tmp_path / "w.h5", {**table, "conv": {"kernel": (1, 2, 2)}, "lstm": LSTM})
    with pytest.raises(Error, match="text cannot reach"):
        load_subject(path, vocab=["a", "b", "c"], **ACTIVATIONS)


def test_non_standard_cell_weights_are_rejected(tmp_path):
    with pytest.raises(Error, match="cell file"):
        load_subject(
            write_legacy_weights(tmp_path / "w.h5", {"lstm": {**LSTM, "input_gate_peephole_weights": (2,)}}),
            **ACTIVATIONS,
        )
    with pytest.raises(Error, match="Keras 1"):
        load_subject(write_legacy_weights(tmp_path / "w.h5", {"lstm": {"lstm_U_i": (2, 2)}}, "1.2.2"))
    config = read_archive_config()
    config["config"]["layers"][1]["config"]["units"] += 1
    with pytest.raises(Error, match="do not match its config"):
        load_subject(rewrite_archive(tmp_path, {"config.json": json.dumps(config)}), rnn="zeta")


def test_compressed_archive_is_read(tmp_path):
    assert_matches_case(load_subject(rewrite_archive(tmp_path, {}, zipfile.ZIP_DEFLATED)), ZIPPED)


def test_modules_named_in_a_config_are_not_imported(tmp_path):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    config = read_archive_config()
    config["config"]["layers"][1] |= {"module": "planted"}
    path = rewrite_archive(tmp_path, {"config.json": json.dumps(config)})
    script = f"""
import sys
sys.path.append({str(tmp_path)!r})
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.loader import load_model
load_model({str(path)!r}, ModelOptions(rnn="alpha"))
assert not {{"planted", "keras", "torch", "tensorflow"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=MODELS.parent.parent)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_external_datasets_are_rejected(kind, tmp_path):
    with open_editable_copy(WEIGHTS_ONLY, tmp_path) as file:
        kernel = file[KERNEL][()]
        del file[KERNEL]
        if kind == "link":
            file[KERNEL] = h5py.ExternalLink(str(WEIGHTS_ONLY), KERNEL)
        elif kind == "storage":
            kernel.tofile(tmp_path / "raw")
            file.create_dataset(KERNEL, kernel.shape, "f4", external=[(str(tmp_path / "raw"), 0, kernel.nbytes)])
        else:
            layout = h5py.VirtualLayout(kernel.shape, "f4")
            layout[:] = h5py.VirtualSource(str(WEIGHTS_ONLY), KERNEL, kernel.shape)
            file.create_virtual_dataset(KERNEL, layout)
    with pytest.raises(Error, match="another file"):
        load_subject(tmp_path / WEIGHTS_ONLY.name, activation="tanh")


def test_bias_stored_as_a_soft_link_is_rejected(tmp_path):
    original = MODELS / "keras3_bilstm_weights" / "model.weights.h5"
    with open_editable_copy(original, tmp_path) as file:
        bias = "layers/bidirectional/forward_layer/cell/vars/2"
        file.move(bias, "elsewhere")
        file[bias] = h5py.SoftLink("/elsewhere")
    with pytest.raises(Error, match="link"):
        load_subject(tmp_path / original.name, activation="tanh")


def measure_rejection_peak_memory(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=cause):
            load_subject(path, activation="tanh")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rows", [10**7, 10**12])
@pytest.mark.parametrize("storage", [{}, {"chunks": True}, {"compression": "gzip"}])
def test_oversized_declared_shape_is_rejected_without_allocation(rows, storage, tmp_path):
    with open_editable_copy(WEIGHTS_ONLY, tmp_path) as file:
        columns = file[KERNEL].shape[1]
        del file[KERNEL]
        file.create_dataset(KERNEL, (rows, columns), "f4", **storage)
    assert measure_rejection_peak_memory(tmp_path / WEIGHTS_ONLY.name, "declares") < 10_000_000


@pytest.mark.parametrize("member", ["config.json", "model.weights.h5"])
def test_archive_member_above_the_decompression_limit_is_rejected(member, tmp_path):
    path = rewrite_archive(tmp_path, {member: bytes(21_000_000)}, zipfile.ZIP_DEFLATED)
    assert measure_rejection_peak_memory(path, "limit") < 10_000_000


@pytest.mark.parametrize("limit", ["HDF5_ENTRIES", "KERAS_LAYERS", "KERAS_RECURRENT_LAYERS", "KERAS_CONFIG_BYTES"])
def test_limit_error_reports_the_limit_value(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(Error, match="limit of 1"):
        load_subject(ZIPPED)


@pytest.mark.parametrize("original", [ZIPPED, LEGACY, WEIGHTS_ONLY])
@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_truncated_file_raises_a_one_line_error(original, fraction, tmp_path):
    content = original.read_bytes()
    (path := tmp_path / original.name).write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(Error, match=r"truncated|cut off") as caught:
        load_subject(path, activation="tanh")
    assert str(caught.value).startswith(str(path)) and "\n" not in str(caught.value)


def test_hdf5_file_without_keras_weights_is_rejected(tmp_path):
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["temperature"] = np.ones(3)
    (tmp_path / "data.h5").write_bytes(content.getvalue())
    for path in tmp_path / "data.h5", rewrite_archive(tmp_path, {"model.weights.h5": content.getvalue()}):
        with pytest.raises(Error, match="has no Keras weights"):
            load_subject(path)


def iterate_config_entries(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(part, dict | list) and "initializer" not in str(key):
            yield from iterate_config_entries(part)


def test_corrupt_config_loads_or_raises_error(tmp_path):
    rng, rejected_count = random.Random(0), 0
    for _ in range(120):
        config = read_archive_config()
        owner, key = rng.choice(list(iterate_config_entries(config)))
        owner[key] = rng.choice([None, [], {}, "x", -1, [[]], {"class_name": "ELU", "config": {}}])
        try:
            load_subject(rewrite_archive(tmp_path, {"config.json": json.dumps(config)}))
        except Error:
            rejected_count += 1
    assert 0 < rejected_count < 120
