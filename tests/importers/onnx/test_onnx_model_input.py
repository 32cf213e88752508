"""An input goes to the whole ONNX graph or to its recurrent layer, and never silently past a node that changes it."""

from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import GraphBuilder, X, assert_close, load_onnx, onnx, run_onnxruntime

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error

FILES = Path(__file__).parents[2] / "onnx_files"
INT32, INT64 = onnx.TensorProto.INT32, onnx.TensorProto.INT64


@pytest.mark.parametrize("name", ["gather", "loop_before"])
def test_ambiguous_input_requires_input_at(name):
    path, x = FILES / f"{name}.onnx", np.load(FILES / "x.npy")
    with pytest.raises(Error, match="input_at="):
        ld.load(path).run(x)
    pytest.importorskip("onnxruntime")
    assert_close(ld.load(path, input_at="model").run(x)["h"], np.load(FILES / f"{name}.expected.npy"))


def test_figure_reports_a_downstream_loop_node(tmp_path):
    path, x = FILES / "loop_after.onnx", np.load(FILES / "x.npy")
    trace = ld.load(path).run(x)
    ld.draw(trace).save(tmp_path / "figure.svg")
    assert "sequential_1/gru_1/while_loop" in (tmp_path / "figure.svg").read_text(encoding="utf-8")
    model = onnx.load(path)
    model.graph.output.insert(
        0, onnx.ValueInfoProto(name=next(n for n in model.graph.node if n.op_type == "LSTM").output[0])
    )
    onnx.save(model, tmp_path / "lstm_output.onnx")
    assert_close(trace["h"], run_onnxruntime(tmp_path / "lstm_output.onnx", keras_tensor_3=x[None].astype("f")))


def test_error_for_a_gru_exported_as_a_loop_suggests_the_keras_file():
    with pytest.raises(Error, match=r"Its Loop .*model\.keras"):
        ld.load(FILES / "keras3_gru.onnx")


CHANGES = {
    "permuted features": lambda b: b.add_node("Gather", "X", [2, 0, 1], axis=2),
    "reversed time": lambda b: b.add_node("Slice", "X", [-1], [-(2**62)], [0], [-1]),
    "repeated steps": lambda b: b.add_node("Concat", "X", "X", axis=0),
    "tiled steps": lambda b: b.add_node("Tile", "X", [2, 1, 1]),
    "masked": lambda b: b.add_node("Where", b.add_node("Greater", "X", np.float32(0)), "X", np.float32(0)),
    "truncated": lambda b: b.add_node("Cast", b.add_node("Cast", "X", to=INT32), to=onnx.TensorProto.FLOAT),
    "scaled": lambda b: b.add_node("Mul", "X", np.float32(2)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_upstream_transformation_is_detected_and_executed(tmp_path, change):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer(CHANGES[change](builder)))
    with pytest.raises(Error, match="input_at="):
        load_onnx(path).run(X)
    expected = run_onnxruntime(path)
    assert_close(load_onnx(path, input_at="model").run(X)["h"], expected)


def test_state_computed_from_the_sequence_is_classified_as_upstream(tmp_path):
    builder = GraphBuilder()
    h = builder.add_node("MatMul", builder.add_node("ReduceMean", "X", [0]), builder.draw_uniform(3, 4))
    path = builder.save_model(tmp_path, builder.add_layer("X", "", h))
    expected = run_onnxruntime(path)
    assert_close(load_onnx(path, input_at="model").run(X)["h"], expected)


def test_lengths_computed_from_the_sequence_are_classified_as_upstream(tmp_path):
    builder = GraphBuilder()
    is_step = builder.add_node("Sign", builder.add_node("ReduceMax", builder.add_node("Abs", "X"), [2], keepdims=0))
    lengths = builder.add_node("Cast", builder.add_node("ReduceSum", is_step, [0], keepdims=0), to=INT32)
    path, padded = (
        builder.save_model(tmp_path, builder.add_layer("X", lengths, direction="reverse")),
        X * (np.arange(6) < 4)[:, None],
    )
    with pytest.raises(Error, match="input_at="):
        load_onnx(path).run(padded)
    expected = run_onnxruntime(path, X=padded[:, None])[:4]
    assert_close(load_onnx(path, input_at="model").run(padded)["h"], expected)


@pytest.mark.parametrize("shape", [("T", "B", 5), ("B", "T", 5), (6, 4, 5), (4, 6, 5), ("T", 5)])
def test_table_matching_only_the_model_input_runs_in_any_layout(tmp_path, shape):
    builder, table = GraphBuilder(shape=shape), np.random.default_rng(3).normal(size=(6, 5)).astype("f")
    x = builder.add_node("MatMul", "X", projection := builder.draw_uniform(5, 3))
    if len(shape) == 2:
        x = builder.add_node("Unsqueeze", x, [1])
    elif shape[0] in ("B", 4):
        x = builder.add_node("Transpose", x, perm=[1, 0, 2])
    path = builder.save_model(tmp_path, builder.add_layer(x))
    expected = load_onnx(path).run(table @ projection)["h"]
    pytest.importorskip("onnxruntime")
    assert_close(load_onnx(path).run(table)["h"], expected)


def test_whole_model_run_uses_zero_states_and_full_sequence_lengths(tmp_path):
    builder = GraphBuilder()
    y = builder.add_layer(
        builder.add_node("Sin", "X"), builder.add_input("lengths", ("B",), INT32), builder.add_input("h", (1, "B", 4))
    )
    path = builder.save_model(tmp_path, y)
    expected = run_onnxruntime(path, lengths=np.array([6], np.int32), h=np.zeros((1, 1, 4), "f"))
    assert_close(load_onnx(path, input_at="model").run(X)["h"], expected)
    expected = run_onnxruntime(path, lengths=np.array([6], np.int32), h=np.full((1, 1, 4), 0.5, "f"))
    assert_close(load_onnx(path, input_at="model", initial={"h": 0.5}).run(X)["h"], expected)


def test_additional_graph_input_requires_capture(tmp_path):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer(builder.add_node("Mul", "X", builder.add_input("gain", ()))))
    with pytest.raises(Error, match=r"needs the input 'gain'.*ld\.capture"):
        load_onnx(path, input_at="model").run(X)
    expected = run_onnxruntime(path, gain=np.array(2, "f"))
    assert_close(ld.capture(path, X[:, None], 2)["h"], expected)


def test_mismatch_with_a_fixed_sequence_length_is_reported():
    pytest.importorskip("onnxruntime")
    with pytest.raises(Error, match=r"has shape \(6, 1, 3\).*dynamic axes"):
        ld.load(FILES / "gather.onnx", input_at="model").run(X[:4])


def test_token_ids_run_through_the_graph(tmp_path):
    builder = GraphBuilder(shape=None)
    rows = builder.add_node("Gather", builder.draw_uniform(5, 3), builder.add_input("ids", ("B", "T"), INT64))
    path = builder.save_model(
        tmp_path, builder.add_layer(builder.add_node("Transpose", builder.add_node("Tanh", rows), perm=[1, 0, 2]))
    )
    expected = run_onnxruntime(path, ids=(ids := np.array([[1, 4, 0, 3], [2, 2, 1, 0]])))
    assert_close(load_onnx(path).run(ids[1])["h"], expected[:, 0, 1])
    assert_close(ld.capture(path, ids, sample=1)["h"], expected[:, 0, 1])
    with pytest.raises(Error, match=r"cannot run the graph on 'ids' \(1, 2\).*out of data bounds"):
        load_onnx(path).run(np.array([1, 9]))


@pytest.mark.parametrize("is_time_major", [True, False])
@pytest.mark.parametrize("sizes", [(6, 8), ("T", "B"), (8, 8)])
def test_batch_uses_the_axis_order_of_the_graph_input(tmp_path, sizes, is_time_major):
    builder = GraphBuilder(shape=(*(sizes if is_time_major else sizes[::-1]), 3))
    x = builder.add_node("Sin", "X")
    path = builder.save_model(
        tmp_path, builder.add_layer(x if is_time_major else builder.add_node("Transpose", x, perm=[1, 0, 2]))
    )
    batch = np.random.default_rng(4).normal(size=(8 if sizes[0] == 8 else 6, 8, 3)).astype("f")
    batch = batch if is_time_major else batch.swapaxes(0, 1)
    expected = run_onnxruntime(path, X=batch)[:, 0, 7]
    assert_close(load_onnx(path, input_at="model").run(batch, sample=7)["h"], expected)
    assert_close(load_onnx(path, input_at="layer").run(np.sin(batch), sample=7)["h"], expected)


def test_reshape_that_regroups_steps_is_classified_as_upstream(tmp_path):
    builder = GraphBuilder(shape=(6, 1, 3))
    path = builder.save_model(tmp_path, builder.add_layer(builder.add_node("Reshape", "X", [3, 2, 3])))
    with pytest.raises(Error, match="input_at="):
        load_onnx(path).run(X)


def test_oversized_fixed_batch_is_rejected(tmp_path):
    builder = GraphBuilder(shape=(6, 10**9, 3))
    with pytest.raises(Error, match="over the limit"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(builder.add_node("Sin", "X"))), input_at="model").run(
            X
        )
