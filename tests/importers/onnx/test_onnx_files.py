"""External data, corrupt files, and small files that request excessive resources."""

import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import GraphBuilder, X, assert_matches_onnxruntime, helper, list_module_names, load_onnx, onnx

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error

MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture
def assert_low_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


def save_with_external_data(directory):
    builder = GraphBuilder()
    builder.add_layer(op="GRU", name="unused")
    y = builder.add_layer(name="wanted")
    return builder.save_model(directory, y, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)


def test_only_the_data_of_the_selected_module_is_read(tmp_path):
    path = save_with_external_data(tmp_path)
    expected = assert_matches_onnxruntime(path, {"rnn": "wanted"}).run(X)["h"]
    (tmp_path / "t0").unlink()
    np.testing.assert_array_equal(load_onnx(path, rnn="wanted").run(X)["h"], expected)
    with pytest.raises(Error, match="'t0', which is missing"):
        load_onnx(path, rnn="unused")
    (tmp_path / "t3").write_bytes(b"cut")
    with pytest.raises(Error, match="'t3', which is truncated"):
        load_onnx(path, rnn="wanted")


@pytest.mark.parametrize("method", ["up", "absolute", "link"])
def test_external_data_outside_the_model_directory_is_rejected(tmp_path, method):
    (directory := tmp_path / "model").mkdir()
    model = onnx.load(path := save_with_external_data(directory), load_external_data=False)
    outside = (directory / "t3").rename(tmp_path / "t3")
    if method == "link":
        (directory / "t3").symlink_to(outside)
    else:
        model.graph.initializer[3].external_data[0].value = "../t3" if method == "up" else str(outside)
        path.write_bytes(model.SerializeToString())
    with pytest.raises(Error, match="outside the model's directory"):
        load_onnx(path, rnn="wanted")


def test_large_embedded_tensors_are_read_lazily(tmp_path):
    builder = GraphBuilder()
    builder.add_initializer(np.zeros(5_000_000, "f"))
    path = builder.save_model(tmp_path, builder.add_layer(units=80))
    assert_matches_onnxruntime(path)
    tracemalloc.start()
    load_onnx(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


def test_every_truncation_raises_the_corrupt_file_error(tmp_path):
    data = (MODELS / "onnx_gru_layout1" / "model.onnx").read_bytes()
    for length in range(1, len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(Error, match=r"cut\.onnx: the file is truncated or corrupt"):
            load_onnx(tmp_path / "cut.onnx")


@pytest.mark.parametrize("case", ["onnx_torch_bilstm_2layer", "onnx_lstm_if_slice_concat", "onnx_lstm_quantized"])
def test_randomly_corrupted_file_loads_or_raises_error(tmp_path, case):
    data, random, error_count = (MODELS / case / "model.onnx").read_bytes(), np.random.default_rng(0), 0
    for _ in range(100):
        corrupt = np.frombuffer(data, np.uint8).copy()
        corrupt[random.integers(len(data), size=2)] = random.integers(256, size=2)
        (tmp_path / "damaged.onnx").write_bytes(corrupt)
        error_count += 1
        with suppress(Error):
            error_count -= bool(load_onnx(tmp_path / "damaged.onnx").layers)
    assert 0 < error_count < 100


def test_non_onnx_and_non_recurrent_files_are_rejected(tmp_path):
    (tmp_path / "notes.onnx").write_text(": a note, not a model\n")
    with pytest.raises(Error, match="not ONNX"):
        load_onnx(tmp_path / "notes.onnx")
    builder = GraphBuilder()
    with pytest.raises(Error, match="found no LSTM, GRU or RNN node"):
        load_onnx(builder.save_model(tmp_path, builder.add_node("Relu", "X")))


def test_a_cyclic_graph_is_rejected_as_corrupt(tmp_path):
    builder = GraphBuilder()
    with pytest.raises(Error, match="corrupt"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(builder.add_node("Identity", "v1_0"))))


def test_missing_package_error_contains_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(Error, match=r"pip install onnx$"):
        load_onnx(MODELS / "onnx_gru_layout1" / "model.onnx")


@pytest.mark.parametrize("outside", [False, True])
def test_oversized_declared_tensor_is_rejected_without_allocation(tmp_path, assert_low_memory, outside):
    builder = GraphBuilder()
    y = builder.add_layer(units=50_000, weights=builder.create_weights()[:2])
    for tensor in builder.stored:
        tensor.dims[1:] = [200_000, 50_000]
        if outside:
            onnx.external_data_helper.set_external_data(tensor, "model.onnx")
            tensor.ClearField("raw_data")
    with pytest.raises(Error, match=r"is truncated|declares the shape"):
        load_onnx(builder.save_model(tmp_path, y))


@pytest.mark.parametrize(
    "add_huge_tensor",
    [
        lambda b: b.add_node("ConstantOfShape", [1, 200_000, 50_000]),
        lambda b: b.add_node("Expand", b.draw_uniform(1), [1, 200_000, 50_000]),
        lambda b: b.add_node("Tile", b.draw_uniform(1, 1, 1), [1, 200_000, 50_000]),
        lambda b: b.add_node("Add", *(b.add_node("ConstantOfShape", shape) for shape in ([1, 200_000, 1], [50_000]))),
        lambda b: b.add_node(
            "MatMul", *(b.add_node("ConstantOfShape", shape) for shape in ([1, 200_000, 1], [1, 50_000]))
        ),
        lambda b: b.add_node("Concat", *[b.add_node("ConstantOfShape", [1, 200, 50_000])] * 1000, axis=1),
        lambda b: b.add_node("Gather", b.add_node("ConstantOfShape", [1, 50_000]), np.zeros((1, 20_000), int)),
    ],
)
def test_oversized_computed_tensor_is_rejected_without_allocation(tmp_path, assert_low_memory, add_huge_tensor):
    builder = GraphBuilder()
    weights = add_huge_tensor(builder)
    with pytest.raises(Error, match="constant folding would allocate"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(units=50_000, weights=[weights, weights])))


def test_element_count_limit_is_cumulative(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ONNX_COMPUTED", 1000)
    builder = GraphBuilder()
    W, R, B = builder.create_weights(units=20)
    for _ in range(45):
        R = builder.add_node("Reshape", builder.add_node("Transpose", R), [1, 80, 20])
    with pytest.raises(Error, match="constant folding would allocate"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(units=20, weights=[W, R, B])))


def test_memory_is_bounded_for_oversized_declared_inputs(tmp_path, assert_low_memory):
    builder = GraphBuilder(shape=(10**9, 10**9, 3))
    low = builder.add_layer(
        "X", "", builder.add_node("ConstantOfShape", builder.add_input("sizes", (10**9,), onnx.TensorProto.INT64))
    )
    assert (
        len(list_module_names(builder.save_model(tmp_path, builder.add_layer(builder.add_node("Relu", low), inputs=4))))
        == 2
    )


def test_memory_is_bounded_for_exponential_rank_growth(tmp_path, assert_low_memory):
    builder, x = GraphBuilder(), "X"
    for _ in range(60):
        x = builder.add_node("Gather", x, builder.add_node("Cast", x, to=onnx.TensorProto.INT64))
    assert (
        len(
            list_module_names(
                builder.save_model(
                    tmp_path, builder.add_layer(builder.add_direction_merge(builder.add_layer(x)), inputs=4)
                )
            )
        )
        == 1
    )


def test_exponential_and_recursive_function_expansion_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ONNX_NODES", 2000)

    def make_doubling_function(name, op, domain):
        calls = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("xm", "my")]
        return helper.make_function("own", name, ["x"], ["y"], calls, [])

    builder = GraphBuilder()
    y = builder.add_node("f0", "X", domain="own")
    functions = [make_doubling_function(f"f{depth}", f"f{depth + 1}", "own") for depth in range(50)]
    with pytest.raises(Error, match="more nodes than the limit"):
        load_onnx(builder.save_model(tmp_path, y, functions=functions))
    with pytest.raises(Error, match="nest deeper than the limit"):
        load_onnx(builder.save_model(tmp_path, y, functions=[make_doubling_function("f0", "f0", "own")]))
