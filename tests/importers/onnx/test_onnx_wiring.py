"""The graph around the recurrent nodes: stacks, branches, states, lengths and embeddings."""

import numpy as np
import pytest
from onnx_graphs import (
    GraphBuilder,
    X,
    assert_close,
    assert_matches_onnxruntime,
    list_module_names,
    load_onnx,
    onnx,
    run_onnxruntime,
)

from lstm_diagrams.common.errors import Error

END = 2**63 - 1


def reshape_by_input_sizes(b, y):
    sizes = b.add_node("Concat", b.add_node("Slice", b.add_node("Shape", "X"), [0], [2]), [-1], axis=0)
    return b.add_node("Reshape", b.add_node("Transpose", y, perm=[0, 2, 1, 3]), sizes)


def split_directions(b, y):
    return [b.add_node("Slice", b.add_direction_merge(y), [start], [end], [2]) for start, end in ((0, 4), (4, END))]


STACK_CONNECTIONS = {
    "reshape": (8, lambda b, y: b.add_direction_merge(y)),
    "dropout": (
        8,
        lambda b, y: b.add_node("Identity", b.add_node("Dropout", b.add_direction_merge(y), np.float32(0.5))),
    ),
    "fixed length": (8, lambda b, y: b.add_node("Reshape", y, [6, 1, 8])),
    "input's sizes": (8, reshape_by_input_sizes),
    "rejoined": (8, lambda b, y: b.add_node("Concat", *split_directions(b, y), axis=2)),
    "sum": (4, lambda b, y: b.add_node("Add", *split_directions(b, y))),
    "product": (4, lambda b, y: b.add_node("Mul", *split_directions(b, y))),
    "mean": (4, lambda b, y: b.add_node("ReduceMean", y, [1], keepdims=0)),
}
VALUE_CHANGES = {
    "relu": lambda b, y: b.add_node("Relu", b.add_direction_merge(y)),
    "scale": lambda b, y: b.add_node("Mul", b.add_direction_merge(y), np.float32(1.001)),
    "wide clip": lambda b, y: b.add_node("Clip", b.add_direction_merge(y), np.float32(-50), np.float32(50)),
    "dense": lambda b, y: b.add_node("MatMul", b.add_direction_merge(y), b.draw_uniform(8, 8)),
    "steps for samples": lambda b, y: b.add_node("Transpose", b.add_direction_merge(y), perm=[1, 0, 2]),
    "interleaved": lambda b, y: b.add_node("Reshape", b.add_node("Transpose", y, perm=[0, 2, 3, 1]), [0, 0, -1]),
    "swapped": lambda b, y: b.add_node("Concat", *split_directions(b, y)[::-1], axis=2),
    "reversed": lambda b, y: b.add_node("Slice", b.add_direction_merge(y), [-1], [-END], [0], [-1]),
    "first hundred": lambda b, y: b.add_node("Slice", b.add_direction_merge(y), [0], [100], [0]),
    "last step": lambda b, y: b.add_node("Slice", b.add_direction_merge(y), [-1], [END], [0]),
}


@pytest.mark.parametrize("connection", STACK_CONNECTIONS)
def test_layers_connected_by_reshapes_and_merges_form_one_stack(tmp_path, connection):
    builder, (width, between) = (
        GraphBuilder(shape=(6 if connection == "fixed length" else "T", "B", 3)),
        STACK_CONNECTIONS[connection],
    )
    y = builder.add_layer(
        between(builder, builder.add_layer(direction="bidirectional")), op="GRU", inputs=width, units=2
    )
    assert len(assert_matches_onnxruntime(builder.save_model(tmp_path, y)).layers) == 2


@pytest.mark.parametrize("steps", [7, "T"])
def test_shapes_are_inferred_through_a_convolution(tmp_path, steps):
    builder = GraphBuilder(shape=(1, 3, steps))
    x = builder.add_node("Transpose", builder.add_node("Conv", "X", builder.draw_uniform(3, 3, 2)), perm=[2, 0, 1])
    sizes = [6, 1, 4] if steps == 7 else builder.add_node("Concat", builder.add_node("Shape", x, end=2), [4], axis=0)
    y = builder.add_layer(builder.add_node("Reshape", builder.add_layer(x), sizes), inputs=4)
    assert len(load_onnx(builder.save_model(tmp_path, y)).layers) == 2


@pytest.mark.parametrize("connection", VALUE_CHANGES)
def test_transformations_between_layers_yield_separate_modules(tmp_path, connection):
    builder = GraphBuilder()
    y = builder.add_layer(
        VALUE_CHANGES[connection](builder, builder.add_layer(direction="bidirectional", name="low")),
        inputs=8,
        name="high",
    )
    path = builder.save_model(tmp_path, y)
    with pytest.raises(Error, match=r"rnn=: 'low' \(LSTM, 3 → 4, bidirectional\); 'high' .*computed from 'low'"):
        load_onnx(path)
    assert [
        (len(model.layers), model.input_size) for model in (load_onnx(path, rnn="low"), load_onnx(path, rnn="hi"))
    ] == [
        (1, 3),
        (1, 8),
    ]


@pytest.mark.parametrize(("steps", "modules"), [(1, 1), ("T", 2)])
def test_final_h_connects_layers_only_in_a_single_step_model(tmp_path, steps, modules):
    builder = GraphBuilder(shape=(steps, 1, 3))
    assert (
        len(
            list_module_names(
                builder.save_model(tmp_path, builder.add_layer(builder.add_layer(outputs=2)[1], inputs=4))
            )
        )
        == modules
    )


def test_a_layer_with_two_consumers_belongs_to_both_stacks(tmp_path):
    builder = GraphBuilder()
    x = builder.add_direction_merge(builder.add_layer(name="trunk"))
    builder.add_layer(x, inputs=4, name="left")
    path = builder.save_model(tmp_path, builder.add_layer(x, inputs=4, name="right"))
    assert list_module_names(path) == ["left", "right"]
    assert_matches_onnxruntime(path, {"rnn": "right"})


def save_if_model(tmp_path, first, second):
    outer, graphs = GraphBuilder(), {}
    for side, add in (("then_branch", first), ("else_branch", second)):
        inner = GraphBuilder(shape=None, prefix=side)
        graphs[side] = inner.create_graph(add(inner))
    return outer.save_model(
        tmp_path, outer.add_node("If", outer.add_input("flag", (), onnx.TensorProto.BOOL), **graphs)
    )


def test_duplicate_weights_are_merged_into_one_module(tmp_path):
    path = save_if_model(tmp_path, lambda b: b.add_layer(name="a"), lambda b: b.add_layer(name="b"))
    assert list_module_names(path) == ["a"]
    assert_matches_onnxruntime(path, {"rnn": "b"}, flag=np.array(False))


def test_a_prefix_stack_is_merged_into_the_longer_stack(tmp_path):
    path = save_if_model(
        tmp_path, lambda b: b.add_layer(b.add_direction_merge(b.add_layer()), inputs=4), lambda b: b.add_layer()
    )
    assert len(assert_matches_onnxruntime(path, flag=np.array(True)).layers) == 2


def test_equally_named_nodes_with_different_attributes_are_separate_modules(tmp_path):
    path = save_if_model(tmp_path, lambda b: b.add_layer(name="rnn", clip=0.3), lambda b: b.add_layer(name="rnn"))
    with pytest.raises(Error, match="fits 2"):
        load_onnx(path, rnn="rnn")
    assert_matches_onnxruntime(path, {"rnn": "rnn#1"}, flag=np.array(False))


def test_branches_with_different_initial_states_require_rnn_or_initial(tmp_path):
    start = np.full((1, 1, 4), 0.5, "f")
    path = save_if_model(
        tmp_path, lambda b: b.add_layer("X", "", start, name="warm"), lambda b: b.add_layer(name="cold")
    )
    with pytest.raises(Error, match=r"another initial h.*initial=.*rnn="):
        load_onnx(path).run(X)
    assert_matches_onnxruntime(path, {"rnn": "warm"}, flag=np.array(True))
    assert_matches_onnxruntime(path, {"rnn": "cold"}, flag=np.array(False))


def test_state_inputs_default_to_zero_and_length_inputs_to_full_length(tmp_path):
    builder = GraphBuilder()
    h, c = builder.add_node("Split", builder.add_input("state", (2, 1, 4)), num_outputs=2, outputs=2)
    y = builder.add_layer("X", builder.add_input("lengths", (1,), onnx.TensorProto.INT32), h, c, direction="reverse")
    path, lengths = builder.save_model(tmp_path, y), np.array([6], np.int32)
    assert "run time" in assert_matches_onnxruntime(path, state=np.zeros((2, 1, 4), "f"), lengths=lengths).notes[0]
    assert_matches_onnxruntime(
        path, {"initial": {"h": 0.5, "c": 0.5}}, state=np.full((2, 1, 4), 0.5, "f"), lengths=lengths
    )


def test_a_learned_state_is_broadcast_over_a_dynamic_batch(tmp_path):
    builder = GraphBuilder(shape=("T", "B", 3))
    sizes = builder.add_node(
        "Concat", [2], builder.add_node("Shape", builder.add_node("Relu", "X"), start=1, end=2), [4], axis=0
    )
    h = builder.add_node("Slice", builder.add_node("Expand", builder.draw_uniform(2, 1, 4), sizes), [1], [2])
    assert_matches_onnxruntime(builder.save_model(tmp_path, builder.add_layer("X", "", h)))


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (lambda b: b.add_layer(op="GRU", name="encoder", outputs=2)[1], "comes from the GRU node 'encoder'"),
        (
            lambda b: b.add_node("Add", b.add_input("z", (1, 1, 4)), b.draw_uniform(4)),
            "comes from the graph's input 'z'",
        ),
        (lambda b: b.add_node("Gather", b.add_node("Slice", "X", [0], [1]), [0, 1, 2, 0], axis=2), "is taken from"),
        (lambda b: b.draw_uniform(1, 2, 4), "differs between the samples"),
    ],
)
def test_a_non_constant_initial_state_requires_initial(tmp_path, state, cause):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer("X", "", state(builder), name="decoder"))
    with pytest.raises(Error, match=f"the initial h {cause}.*initial="):
        load_onnx(path, rnn="decoder", input_at="layer").run(X)
    assert load_onnx(path, rnn="decoder", initial={"h": 0.5}).layers[0].directions[0].initial["h"][0] == 0.5


def test_input_longer_than_constant_sequence_lens_is_rejected(tmp_path):
    builder = GraphBuilder()
    path = builder.save_model(tmp_path, builder.add_layer("X", np.array([4], np.int32), direction="reverse"))
    assert_close(load_onnx(path).run(X[:4])["h"], run_onnxruntime(path)[:4])
    with pytest.raises(Error, match="sequence_lens of 4"):
        load_onnx(path).run(X)


@pytest.mark.parametrize("is_damped", [False, True])
def test_a_loop_carried_state_is_accepted_only_if_unchanged(tmp_path, is_damped):
    outer, body = GraphBuilder(), GraphBuilder(shape=None, prefix="body")
    h = body.add_input("h", (1, 1, 4))
    last = body.add_layer(body.add_node("Unsqueeze", body.add_input("x", (1, 3)), [0]), "", h, op="GRU", outputs=2)[1]
    graph = body.create_graph(
        body.add_node("Mul", last, np.float32(0.9)) if is_damped else last, body.add_node("Identity", last)
    )
    path = outer.save_model(
        tmp_path, outer.add_node("Scan", outer.draw_uniform(1, 1, 4), "X", body=graph, num_scan_inputs=1, outputs=2)[1]
    )
    if is_damped:
        with pytest.raises(Error, match="changes h between one step and the next"):
            load_onnx(path, initial={"h": 0})
    else:
        assert_matches_onnxruntime(path)


def save_embedding_model(tmp_path, add_lookup):
    builder = GraphBuilder(shape=None)
    (tmp_path / "vocab.json").write_text('["a", "b", "c", "d", "e"]')
    builder.add_node(
        "Gather",
        builder.add_initializer(builder.draw_uniform(5, 3), "other"),
        builder.add_input("ids", (1, "T"), onnx.TensorProto.INT64),
    )
    path = builder.save_model(
        tmp_path, builder.add_layer(builder.add_node("Transpose", add_lookup(builder), perm=[1, 0, 2]))
    )
    return path, {"text": "bead", "vocab": tmp_path / "vocab.json"}


@pytest.mark.parametrize(
    "add_lookup",
    [
        lambda b: b.add_node("Dropout", b.add_node("Gather", b.add_initializer(b.draw_uniform(5, 3), "table"), "ids")),
        lambda b: b.add_node(
            "DequantizeLinear",
            b.add_node("Gather", b.add_initializer(b.random.integers(0, 255, (5, 3), np.uint8), "table"), "ids"),
            np.float32(0.01),
            np.uint8(128),
        ),
    ],
)
def test_text_is_embedded_with_the_connected_table(tmp_path, add_lookup):
    path, options = save_embedding_model(tmp_path, add_lookup)
    model = load_onnx(path, **options)
    assert model.embedding.name == "table"
    assert_close(model.run(text="bead")["h"], run_onnxruntime(path, ids=np.array([[1, 4, 0, 3]])))


def test_text_runs_through_the_graph_if_embeddings_are_transformed(tmp_path):
    path, options = save_embedding_model(
        tmp_path,
        lambda b: b.add_node("Tanh", b.add_node("Gather", b.add_initializer(b.draw_uniform(5, 3), "table"), "ids")),
    )
    assert load_onnx(path).embedding is None
    expected = run_onnxruntime(path, ids=np.array([[1, 4, 0, 3]]))
    trace = load_onnx(path, **options).run(text="bead")
    assert trace.tokens == tuple("bead")
    assert_close(trace["h"], expected)


def test_upstream_lists_the_nodes_that_transform_the_input(tmp_path):
    b = GraphBuilder()
    scale = b.add_node("Sqrt", b.draw_uniform(3) + 1, name="stored")
    x = b.add_node("Div", b.add_node("Sub", "X", b.draw_uniform(3), name="centre"), scale, name="scale")
    x = b.add_node("Reshape", x, b.add_node("Add", b.add_node("Shape", "X"), [0, 0, 0], name="sizes"))
    assert load_onnx(b.save_model(tmp_path, b.add_layer(x))).whole_model.upstream == ("'centre' (Sub)", "'scale' (Div)")
