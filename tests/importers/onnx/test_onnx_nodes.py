"""One recurrent node, with any attributes and weights, matches onnxruntime."""

import numpy as np
import pytest
from onnx_graphs import (
    GraphBuilder,
    X,
    assert_close,
    assert_matches_onnxruntime,
    helper,
    load_onnx,
    onnx,
    run_onnxruntime,
)

from lstm_diagrams.common.errors import Error

PARAMETER_COUNTS = {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1}
FUNCTIONS = ["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", *PARAMETER_COUNTS]


@pytest.mark.parametrize("seed", range(90))
def test_random_attribute_and_input_combinations_match_onnxruntime(tmp_path, seed):
    builder = GraphBuilder(seed)
    op, random = ("LSTM", "GRU", "RNN")[seed % 3], builder.random

    def choose_randomly(value, otherwise=""):
        return value if random.random() < 0.5 else otherwise

    attributes = {
        "direction": str(random.choice(["forward", "reverse", "bidirectional"])),
        "clip": choose_randomly(0.7, None),
    }
    direction_count = 1 + (attributes["direction"] == "bidirectional")
    if seed % 4:
        chosen = list(map(str, random.choice(FUNCTIONS, direction_count * (3 - seed % 3))))
        attributes["activations"] = chosen
        for index, letter in enumerate(("alpha", "beta")):
            numbers = [random.uniform(0.1, 0.6) for name in chosen if PARAMETER_COUNTS.get(name, 0) > index]
            attributes[f"activation_{letter}"] = numbers or None
    W, R, B = builder.create_weights(op, direction_count=direction_count)
    rest = ["", choose_randomly(builder.draw_uniform(direction_count, 1, 4))]
    if op == "LSTM":
        attributes["input_forget"] = choose_randomly(1, 0)
        rest += [
            choose_randomly(builder.draw_uniform(direction_count, 1, 4)),
            choose_randomly(builder.draw_uniform(direction_count, 12)),
        ]
    if op == "GRU":
        attributes["linear_before_reset"] = choose_randomly(1, 0)
    y = builder.add_layer("X", *rest, op=op, weights=[W, R, choose_randomly(B)], **attributes)
    assert not assert_matches_onnxruntime(builder.save_model(tmp_path, y)).is_approximate


@pytest.mark.parametrize("function", ["HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Elu"])
def test_default_alpha_and_beta_match_the_standalone_operators(tmp_path, function):
    builder = GraphBuilder()
    W, R, B = builder.create_weights("RNN")
    path = builder.save_model(tmp_path, builder.add_layer(op="RNN", weights=[4 * W, R, B], activations=[function]))
    first_step = load_onnx(path).run(X)["h"][0]
    activation_builder = GraphBuilder()
    total = 4 * W[0] @ X[0] + B[0, :4] + B[0, 4:]
    assert_close(
        first_step,
        run_onnxruntime(activation_builder.save_model(tmp_path, activation_builder.add_node(function, total))),
    )


def test_batch_first_layout_also_transposes_initial_states(tmp_path):
    time_major, batch_first = GraphBuilder(), GraphBuilder(shape=(1, "T", 3))
    weights, h, c = (
        time_major.create_weights(direction_count=2),
        time_major.draw_uniform(2, 1, 4),
        time_major.draw_uniform(2, 1, 4),
    )
    attributes = {"weights": weights, "direction": "bidirectional"}
    expected = run_onnxruntime(time_major.save_model(tmp_path, time_major.add_layer("X", "", h, c, **attributes)))
    y = batch_first.add_layer("X", "", h.swapaxes(0, 1), c.swapaxes(0, 1), layout=1, **attributes)
    assert_close(load_onnx(batch_first.save_model(tmp_path, y)).run(X)["h"], expected)


def test_float32_attributes_are_rounded_to_the_shortest_decimal(tmp_path):
    builder = GraphBuilder()
    y = builder.add_layer(activations=["HardSigmoid", "Tanh", "Tanh"], activation_alpha=[0.3])
    assert load_onnx(builder.save_model(tmp_path, y)).layers[0].directions[0].cell.nodes["f"].settings[0] == 0.3


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"cell_clip": 3.0}, "attribute 'cell_clip'"),
        ({"linear_before_reset": 1}, "attribute 'linear_before_reset'"),
        ({"activations": ["Sigmoid", "Gelu", "Tanh"]}, "activation 'Gelu'"),
        ({"activations": ["Sigmoid"]}, "expected 3 activations, got 1"),
        ({"activations": ["Sigmoid", "ScaledTanh", "Tanh"]}, "activation_alpha"),
        ({"direction": "sideways"}, "direction"),
        (
            {"direction": "bidirectional", "weights": GraphBuilder().create_weights()},
            r"W of shape \(2, 16, 3\), got \(1, 16, 3\)",
        ),
        ({"clip": -1.0}, "clip must be positive, got -1"),
        ({"clip": "wide"}, "wrong type"),
        ({"units": 5, "weights": GraphBuilder().create_weights()}, "hidden_size is 5"),
        ({"domain": "own"}, "own.LSTM is not a standard ONNX operator"),
    ],
)
def test_invalid_or_unsupported_attributes_are_rejected(tmp_path, attributes, cause):
    builder = GraphBuilder()
    with pytest.raises(Error, match=f"model.onnx, mine: .*{cause}"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(name="mine", **attributes)))


@pytest.mark.parametrize("opset", [9, 18])
def test_computed_weights_are_constant_folded(tmp_path, opset):
    builder = GraphBuilder()
    W, R, B = builder.create_weights()
    if opset < 10:
        parts = [builder.add_node("Slice", W[0], starts=[a], ends=[b], axes=[0]) for a, b in ((8, 99), (0, -8))]
        W = builder.add_node("Unsqueeze", builder.add_node("Concat", *parts, axis=0), axes=[0])
    else:
        parts = builder.add_node(
            "Split", builder.add_node("Slice", W, [-1], [-99], [1], [-1]), axis=1, num_outputs=3, outputs=3
        )
        W = builder.add_node("Concat", *parts[::-1], axis=-2)
    norms = builder.add_node("ReduceL2", R, [2]) if opset > 17 else builder.add_node("ReduceL2", R, axes=[2])
    R = builder.add_node("Mul", builder.add_node("Div", R, norms), builder.draw_uniform(1, 16, 1))
    B = builder.add_node(
        "Reshape", builder.add_node("Transpose", builder.add_node("Cast", B.reshape(4, 8).astype(float), to=1)), [1, -1]
    )
    assert_matches_onnxruntime(builder.save_model(tmp_path, builder.add_layer(weights=[W, R, B]), opset))


def test_weights_from_graph_inputs_are_rejected(tmp_path):
    builder = GraphBuilder()
    W, R, _ = builder.create_weights()
    with pytest.raises(Error, match="the weight B comes from the graph's input 'bias'"):
        load_onnx(builder.save_model(tmp_path, builder.add_layer(weights=[W, R, builder.add_input("bias", (1, 32))])))


def test_unsorted_nodes_and_function_bodies_are_imported(tmp_path):
    inner = helper.make_node("GRU", ["x", "w", "r"], ["y"], hidden_size=4)
    inner.attribute.append(helper.make_attribute_ref("direction", onnx.AttributeProto.STRING))
    inner.attribute[-1].ref_attr_name = "way"
    function = helper.make_function("own", "Block", ["x", "w", "r"], ["y"], [inner], [helper.make_opsetid("", 18)])
    function.attribute.append("way")
    builder = GraphBuilder()
    W, R, _ = builder.create_weights("GRU")
    y = builder.add_node("Block", "X", builder.add_node("Neg", W), R, domain="own", way="reverse")
    builder.nodes.reverse()
    assert (
        assert_matches_onnxruntime(builder.save_model(tmp_path, y, functions=[function]))
        .layers[0]
        .directions[0]
        .is_backward
    )


@pytest.mark.parametrize(("kind", "each_row"), [(np.int8, False), (np.uint8, False), (np.int8, True)])
def test_quantized_lstm_is_close_to_onnxruntime_and_marked_approximate(tmp_path, kind, each_row):
    builder = GraphBuilder()
    shape, zero = (2, 16) if each_row else (2,), 120 * (kind is np.uint8)
    W, R = ((builder.random.integers(-60, 60, (2, width, 16)) + zero).astype(kind) for width in (3, 4))
    scales = [0.01 + builder.draw_uniform(*shape) / 100, np.full(shape, zero, kind)] * 2
    rest = [builder.draw_uniform(2, 32), "", "", "", "", *scales]
    attributes = {"domain": "com.microsoft", "hidden_size": 4, "direction": "bidirectional"}
    path = builder.save_model(tmp_path, builder.add_node("DynamicQuantizeLSTM", "X", W, R, *rest, **attributes))
    assert load_onnx(path).is_approximate
    np.testing.assert_allclose(load_onnx(path).run(X)["h"], run_onnxruntime(path).reshape(6, 8), atol=0.01)


def test_dequantized_and_float16_weights_are_marked_approximate(tmp_path):
    builder = GraphBuilder()
    W, R, B = builder.create_weights()
    steps = builder.add_node(
        "QuantizeLinear", W, *(rounding := (np.linspace(0.01, 0.02, 16, dtype="f"), np.ones(16, "b")))
    )
    y = builder.add_layer(weights=[builder.add_node("DequantizeLinear", steps, *rounding), R, B])
    assert assert_matches_onnxruntime(builder.save_model(tmp_path, y)).is_approximate
    half = GraphBuilder()
    assert load_onnx(
        half.save_model(tmp_path, half.add_layer(weights=[item.astype(np.float16) for item in (W, R, B)]))
    ).is_approximate
