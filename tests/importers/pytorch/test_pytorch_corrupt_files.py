"""A corrupt, unsupported or malicious weights file raises one error, and no code from it runs."""

import io
import json
import os
import pickle
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.loader import load_model

CASES = {
    case.parent.name: (
        case.parent / (case_config := json.loads(case.read_text()))["model"],
        ModelOptions(**case_config["options"]),
    )
    for case in sorted((Path(__file__).parents[2] / "models").glob("torch_*/case.json"))
}


def make_zip(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def read_zip_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def load(tmp_path):
    def load(data, options=None):
        (tmp_path / "model.pt").write_bytes(data)
        return load_model(tmp_path / "model.pt", options or ModelOptions())

    return load


@pytest.mark.parametrize("case", CASES)
def test_truncated_file_is_reported(load, case):
    path, options = CASES[case]
    data = path.read_bytes()
    for length in (40, len(data) // 2, len(data) - 1):
        with pytest.raises(Error, match=r"model\.pt: .*truncated"):
            load(data[:length], options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x89PNG\r\n\x1a\n", "not a PyTorch, safetensors, Keras, ONNX or Flax file"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (make_zip({"notes.txt": "a"}), "not a PyTorch or Keras file"),
        (make_zip({"W.npy": ""}), "weights="),
        (make_zip({"model/archive_format": "pt2"}), "torch.export"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_identified(load, data, message):
    with pytest.raises(Error, match=message):
        load(data)


def test_modified_weight_fails_its_checksum(load):
    path, _ = CASES["torch_lstm"]
    weight = next(data for name, data in read_zip_members(path).items() if name.endswith("data/0"))
    with pytest.raises(Error, match="corrupt"):
        load(path.read_bytes().replace(weight, weight[4:] + weight[:4]))


def test_pickled_globals_are_not_imported_or_called(load, tmp_path, monkeypatch):
    marker = tmp_path / "ran"
    (tmp_path / "named_by_a_pickle.py").write_text(f"import os; os.mkdir({str(marker)!r}); thing = dict")
    monkeypatch.syspath_prepend(tmp_path)

    class MaliciousObject:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    path, _ = CASES["torch_lstm"]
    members = read_zip_members(path)
    name = next(name for name in members if name.endswith("data.pkl"))
    for payload in (
        pickle.dumps(MaliciousObject(), 0),
        b"cnamed_by_a_pickle\nthing\n)R.",
        b"(inamed_by_a_pickle\nthing\n.",
    ):
        model = load(make_zip(members | {name: payload[:-1] + pickle.POP + members[name]}))
        assert repr(model.layers) == repr(load_model(path, ModelOptions()).layers)
        assert not marker.exists()
    pickle.loads(pickle.dumps(MaliciousObject()))
    assert marker.exists()  # the ordinary unpickler does run it


def encode_opcodes(value):
    return pickle.dumps(value, 2)[2:-1]


def make_checkpoint(shape, strides, count, data=bytes(64), compression=zipfile.ZIP_STORED):
    """Return a checkpoint of a simple RNN whose matrices declare `shape` in a storage of `count` elements."""
    storage = (
        b"("
        + encode_opcodes("storage")
        + b"ctorch\nFloatStorage\n"
        + b"".join(map(encode_opcodes, ["0", "cpu", count]))
        + b"tQ"
    )
    tensor = (
        b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"".join(map(encode_opcodes, [0, shape, strides])) + b"tR"
    )
    state = b"}(" + encode_opcodes("weight_ih") + tensor + encode_opcodes("weight_hh") + tensor + b"u."
    return make_zip({"a/data.pkl": state, "a/data/0": data}, compression)


def make_safetensors(shape, end):
    header = json.dumps({"weight_hh": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(64)


MEMORY_LIMITED_SCRIPT = """
import resource, sys
from lstm_diagrams.importers.loader import Error, ModelOptions, load_model
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        print(load_model(path, ModelOptions(activation="tanh")))
    except Error as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_oversized_declarations_are_rejected_under_a_memory_limit(tmp_path):
    n = 10**5
    files = [
        (make_checkpoint((4, 4), (4, 1), 16), "RNN(4)"),
        (make_checkpoint((n, n), (n, 1), n * n), "requires 40,000,000,000 bytes"),
        (make_checkpoint((n, n), (0, 0), 16), "declares 10,000,000,000 elements"),
        (
            make_checkpoint((1000, 1000), (1000, 1), 10**6, bytes(4 * 10**6), zipfile.ZIP_DEFLATED),
            "decompresses to more",
        ),
        (make_safetensors([n, n], 64), "declares the shape"),
        (make_safetensors([n, n], 4 * n * n), "corrupt"),
        (make_zip({"a/data.pkl": pickle.BINBYTES8 + (2**40).to_bytes(8, "little")}), "corrupt"),
        (make_zip({"a/data.pkl": b"}" + pickle.LONG_BINPUT + b"\xff\xff\xff\xff."}), "found no LSTM"),
        (make_zip({"a/data.pkl": b"})" + (pickle.DUP + pickle.TUPLE2) * 200 + b"Ns."}), "found no LSTM"),
    ]
    paths = [tmp_path / f"{number}.pt" for number in range(len(files))]
    for path, (data, _) in zip(paths, files, strict=True):
        path.write_bytes(data)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths], capture_output=True, text=True, env=environment
    )
    assert run.stderr == ""
    for line, (_, message) in zip(run.stdout.splitlines(), files, strict=True):
        assert message in line


@pytest.mark.parametrize("limit", ["PYTORCH_LAYERS", "PYTORCH_NAMES", "PICKLE_BYTES"])
def test_error_reports_the_exceeded_limit(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(Error, match=r"limit of 1\b"):
        load_model(*CASES["torch_gru_2layer_bidir"])


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, other = rng.randrange(len(data)), rng.randrange(len(data))
        if rng.random() < 0.7:
            data[start] = rng.choice([0, 1, 255, rng.randrange(256), data[other]])
        else:
            data[start : start + rng.randrange(8)] = data[other : other + rng.randrange(8)]
    return bytes(data)


@pytest.mark.parametrize("case", CASES)
def test_fuzzed_file_loads_or_raises_error(load, case, rounds=60):
    rng, (path, options) = random.Random(case), CASES[case]
    members = read_zip_members(path) if zipfile.is_zipfile(path) else {}
    pickles = [name for name in members if name.endswith("data.pkl")]
    for number in range(rounds):
        if members and number % 3:  # a recomputed checksum lets the corruption reach the unpickler
            data = make_zip(members | {name: mutate_bytes(members[name], rng) for name in pickles})
        else:
            data = mutate_bytes(path.read_bytes(), rng)
        try:
            model = load(data, options)
        except Error as error:
            assert "model.pt" in str(error)
        else:
            assert all(np.isfinite(array).all() for array in model.layers[0].directions[0].weights.values())
