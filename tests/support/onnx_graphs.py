"""Build small ONNX files, and run them with onnxruntime."""

import os

import numpy as np
import pytest

from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.loader import list_modules, load_model

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx")
helper = onnx.helper
GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN": 1}
X = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)


class GraphBuilder:
    """Collects nodes. An array passed as an input becomes an initializer."""

    def __init__(self, seed=0, shape=("T", 1, 3), prefix=""):
        self.random, self.prefix = np.random.default_rng(seed), prefix
        self.nodes, self.stored, self.inputs = [], [], []
        if shape:
            self.add_input("X", shape)

    def add_input(self, name, shape, kind=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def draw_uniform(self, *shape):
        return self.random.uniform(-0.6, 0.6, shape).astype(np.float32)

    def add_initializer(self, array, name=None):
        name = name or f"{self.prefix}t{len(self.stored)}"
        self.stored.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def add_node(self, op, *inputs, outputs=1, **attributes):
        names = [item if isinstance(item, str) else self.add_initializer(item) for item in inputs]
        results = [f"{self.prefix}v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def create_weights(self, op="LSTM", inputs=3, units=4, direction_count=1):
        rows = GATE_COUNTS[op] * units
        return [
            self.draw_uniform(direction_count, rows, inputs),
            self.draw_uniform(direction_count, rows, units),
            self.draw_uniform(direction_count, 2 * rows),
        ]

    def add_layer(self, x="X", *rest, op="LSTM", inputs=3, units=4, weights=None, **attributes):
        weights = weights or self.create_weights(
            op, inputs, units, 1 + (attributes.get("direction") == "bidirectional")
        )
        return self.add_node(op, x, *weights, *rest, hidden_size=units, **attributes)

    def add_direction_merge(self, y):
        """Convert a node's Y to the next node's X, as PyTorch's exporter does."""
        return self.add_node("Reshape", self.add_node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def create_graph(self, *outputs):
        infos = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, infos, self.stored)

    def save_model(self, directory, output, opset=18, functions=(), **save_options):
        opsets = [helper.make_opsetid(*pair) for pair in (("", opset), ("com.microsoft", 1), ("own", 1))]
        model = helper.make_model(self.create_graph(output), opset_imports=opsets, ir_version=9, functions=functions)
        onnx.save(model, directory / "model.onnx", **save_options)
        return directory / "model.onnx"


def load_onnx(path, **options):
    return load_model(path, validate_options("draw", options).model)


def list_module_names(path):
    return [found.name for found in list_modules(path, validate_options("load", {}).model)]


def run_onnxruntime(path, **feeds):
    """Return the model's first output. `feeds` may override the default input X."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    feeds = {"X": X[:, None]} | feeds
    return session.run(None, {item.name: feeds[item.name] for item in session.get_inputs()})[0]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), rtol=1e-5, atol=2e-5)


def assert_matches_onnxruntime(path, options=None, **feeds):
    model = load_onnx(path, **(options or {}))
    assert_close(model.run(X)["h"], run_onnxruntime(path, **feeds))
    return model
