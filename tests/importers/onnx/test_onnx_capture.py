"""`capture` runs an ONNX file with onnxruntime, and traces the recurrent calls that ran."""

import sys

import numpy as np
import pytest
from onnx_graphs import GraphBuilder, X, assert_close, helper, onnx, run_onnxruntime

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx import recurrent_nodes

pytest.importorskip("onnxruntime")
BOOL, INT32, INT64 = onnx.TensorProto.BOOL, onnx.TensorProto.INT32, onnx.TensorProto.INT64
BATCH = np.random.default_rng(2).normal(size=(6, 3, 3)).astype(np.float32)


def save_branches(tmp_path, add_else_branch):
    outer, graphs = GraphBuilder(), {}
    then_builder, else_builder = GraphBuilder(1, None, "then"), GraphBuilder(2, None, "else")
    graphs["then_branch"] = then_builder.create_graph(
        then_builder.add_layer(then_builder.add_node("Sin", "X"), name="first")
    )
    graphs["else_branch"] = else_builder.create_graph(add_else_branch(else_builder))
    return outer.save_model(tmp_path, outer.add_node("If", outer.add_input("flag", (), BOOL), **graphs))


@pytest.mark.parametrize("flag", [True, False])
def test_the_executed_branch_is_traced(tmp_path, flag):
    path = save_branches(tmp_path, lambda b: b.add_layer(b.add_node("Cos", "X"), op="GRU", name="second"))
    trace = ld.capture(path, X[:, None], flag=flag)
    assert trace.model.layers[0].name == ("first" if flag else "second")
    assert_close(trace["h"], run_onnxruntime(path, flag=np.array(flag)))


def test_a_branch_without_a_recurrent_node_is_reported(tmp_path):
    path = save_branches(tmp_path, lambda b: b.add_node("Unsqueeze", "X", [1]))
    with pytest.raises(Error, match="no recurrent node ran"):
        ld.capture(path, X[:, None], False)


def test_decoder_is_initialised_with_the_encoder_state(tmp_path):
    builder = GraphBuilder()
    _, h, c = builder.add_layer(name="encoder", outputs=3)
    path = builder.save_model(
        tmp_path, builder.add_layer(builder.add_node("Neg", "X"), "", builder.add_node("Tanh", h), c, name="decoder")
    )
    with pytest.raises(Error, match=r"rnn.*'encoder'.*'decoder'"):
        ld.capture(path, X[:, None])
    assert_close(ld.capture(path, X[:, None], rnn="decoder")["h"], run_onnxruntime(path))
    assert "'decoder' (LSTM)" in str(ld.capture(path, X[:, None], rnn="encoder").model.caveats[0])


@pytest.mark.parametrize("sample", [0, 1, 2, -1])
def test_sample_is_traced_through_a_sorted_padded_batch(tmp_path, sample):
    builder = GraphBuilder(shape=("T", "B", 3))
    lengths, order = builder.add_node("TopK", builder.add_input("lengths", ("B",), INT32), [3], outputs=2)
    y = builder.add_layer(builder.add_node("Gather", "X", order, axis=1), lengths, direction="bidirectional")
    path = builder.save_model(
        tmp_path,
        builder.add_node(
            "Gather",
            builder.add_direction_merge(y),
            builder.add_node("TopK", order, [3], largest=0, outputs=2)[1],
            axis=1,
        ),
    )
    lengths = np.array([2, 6, 4], np.int32)
    trace = ld.capture(path, BATCH, lengths, sample=sample, tokens="abcdef")
    assert trace.tokens == tuple("abcdef"[: lengths[sample]])
    assert_close(trace["h"], run_onnxruntime(path, X=BATCH, lengths=lengths)[: lengths[sample], sample])


def test_a_batch_that_is_split_into_more_sequences_is_rejected(tmp_path):
    builder = GraphBuilder(shape=("T", "B", 3))
    path = builder.save_model(tmp_path, builder.add_layer(builder.add_node("Reshape", "X", [3, -1, 3])))
    with pytest.raises(Error, match=r"into 6 sequences.*input_at=.layer"):
        ld.capture(path, BATCH, sample=1)


def test_tokens_are_reversed_with_the_time_axis(tmp_path):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer(builder.add_node("Slice", "X", [-1], [-(2**62)], [0], [-1])))
    assert ld.capture(path, X[:, None], tokens="abcdef").tokens == tuple("fedcba")


@pytest.mark.parametrize(("op", "opset"), [("Scan", 18), ("Loop", 18), ("Loop", 12)])
def test_loop_iterations_are_merged_into_one_trace(tmp_path, op, opset):
    outer, body = GraphBuilder(), GraphBuilder(shape=None, prefix="body")
    if op == "Loop":
        row = body.add_node("Gather", "X", body.add_input("step", (), INT64))
        condition = body.add_node("Identity", body.add_input("condition", (), BOOL))
    h = body.add_input("h", (1, 1, 4))
    x = body.add_node("Reshape", body.add_node("Sin", row if op == "Loop" else body.add_input("x", (1, 3))), [1, 1, 3])
    last = body.add_layer(x, "", h, op="GRU", outputs=2)[1]
    graph = body.create_graph(last, body.add_node("Identity", last))
    if op == "Loop":
        graph.output.insert(0, helper.make_tensor_value_info(condition, BOOL, ()))
        y = outer.add_node(op, np.int64(6), np.True_, outer.draw_uniform(1, 1, 4), body=graph, outputs=2)[1]
    else:
        y = outer.add_node(op, outer.draw_uniform(1, 1, 4), "X", body=graph, num_scan_inputs=1, outputs=2)[1]
    path = outer.save_model(tmp_path, y, opset)
    assert_close(ld.capture(path, X[:, None])["h"], run_onnxruntime(path))


def test_each_call_of_a_function_is_logged_separately(tmp_path):
    node = helper.make_node("GRU", ["x", "w", "r"], ["y"], hidden_size=4, name="gru")
    function = helper.make_function("own", "Block", ["x", "w", "r"], ["y"], [node], [helper.make_opsetid("", 18)])
    builder = GraphBuilder()
    weights = [builder.add_initializer(array) for array in builder.create_weights("GRU")[:2]]
    builder.add_node("Block", "X", *weights, domain="own")
    path = builder.save_model(
        tmp_path, builder.add_node("Block", builder.add_node("Abs", "X"), *weights, domain="own"), functions=[function]
    )
    with pytest.raises(Error, match=r"'gru#0'.*'gru#1'"):
        ld.capture(path, X[:, None])
    assert_close(ld.capture(path, X[:, None], rnn="gru#1")["h"], run_onnxruntime(path))


def test_batch_first_nodes_run_although_onnxruntime_rejects_them(tmp_path):
    time_major, batch_first = GraphBuilder(shape=("T", 3, 3)), GraphBuilder(shape=(3, "T", 3))
    weights, h = time_major.create_weights(), time_major.draw_uniform(1, 3, 4)
    expected = run_onnxruntime(
        time_major.save_model(tmp_path, time_major.add_layer("X", "", h, weights=weights)), X=BATCH
    )
    path = batch_first.save_model(tmp_path, batch_first.add_layer("X", "", h.swapaxes(0, 1), weights=weights, layout=1))
    assert_close(ld.capture(path, BATCH.swapaxes(0, 1), sample=2)["h"], expected[:, 0, 2])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X[:, None],), {}, r"'flag' is missing\. Pass all of 'X' \(\?, 1, 3\), 'flag' \(\)"),
        ((X[:, None], True, 1), {}, "got 3 inputs"),
        ((X[:, None],), {"flog": True}, "Did you mean 'flag'"),
        ((X[:, None], True), {"flag": True}, "Pass it once"),
        ((X, True), {}, r"has shape \(\?, 1, 3\), but got \(6, 3\)"),
        ((X[:, None], 0.5), {}, "has type bool"),
        (("words", True), {}, "must be an array of float32"),
        ((X[:, None], True), {"sample": 1}, "sample.*1 is out of range"),
    ],
)
def test_invalid_arguments_are_reported(tmp_path, args, kwargs, message):
    with pytest.raises(Error, match=message):
        ld.capture(save_branches(tmp_path, lambda b: b.add_layer()), *args, **kwargs)


def test_external_data_of_every_tensor_is_restricted_to_the_model_directory(tmp_path):
    (directory := tmp_path / "model").mkdir()
    builder = GraphBuilder()
    y = builder.add_layer(builder.add_node("Add", "X", builder.add_initializer(builder.draw_uniform(3), "offset")))
    path = builder.save_model(directory, y, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    assert_close(ld.capture(path, X[:, None])["h"], run_onnxruntime(path))
    (directory / "offset").symlink_to((directory / "offset").rename(tmp_path / "offset"))
    with pytest.raises(Error, match=r"'offset'.*outside the model's"):
        ld.capture(path, X[:, None])


def test_a_custom_operator_is_reported_and_the_layer_still_runs(tmp_path):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer(builder.add_node("Custom", "X", domain="own")))
    with pytest.raises(Error, match=r"cannot load the graph.*Custom.*input_at=.layer"):
        ld.capture(path, X[:, None])
    assert ld.load(path, input_at="layer").run(X)["h"].shape == (6, 4)


@pytest.mark.parametrize(("minor", "hint"), [(14, "pip install onnxruntime"), (15, "Python 3.14 environment")])
def test_missing_onnxruntime_is_reported(tmp_path, monkeypatch, minor, hint):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer())
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ld.load(path).run(X)["h"].shape == (6, 4)
    monkeypatch.setattr("lstm_diagrams.importers.onnx.runtime._PYTHON_VERSION", (3, minor))
    with pytest.raises(Error, match=hint):
        ld.capture(path, X[:, None])


def test_mismatch_with_onnxruntime_raises_error(tmp_path, monkeypatch):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer())
    monkeypatch.setitem(recurrent_nodes._GATE_ORDERS, "lstm", "ifog")
    with pytest.raises(Error, match="recomputed h differs from onnxruntime's"):
        ld.capture(path, X[:, None])


def test_capture_accepts_inputs_as_a_dict(tmp_path):
    path = save_branches(tmp_path, lambda b: b.add_layer())
    assert_close(ld.capture(path, {"X": X[:, None], "flag": True})["h"], run_onnxruntime(path, flag=np.array(True)))
