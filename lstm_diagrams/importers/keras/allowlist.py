"""Check that a saved config names only Keras's built-in classes and functions, before Keras deserializes it."""

from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.activations import ACTIVATION_NAMES


def _expand_ranks(names: str) -> list[str]:
    return [f"{name}{rank}D" for name in names.split() for rank in (1, 2, 3)]


# Listed by name, so that a layer of a later Keras is rejected until it is known to carry no code.
# Absent on purpose: Lambda, TFSMLayer, TorchModuleWrapper, JaxLayer and FlaxLayer.
_LAYERS = """
    Activation ActivityRegularization Add AdditiveAttention AlphaDropout Attention Average BatchNormalization
    Bidirectional CategoryEncoding CenterCrop Concatenate Conv1DTranspose Conv2DTranspose Conv3DTranspose Dense
    Discretization Dot Dropout ELU EinsumDense Embedding Flatten GRU GRUCell GaussianDropout GaussianNoise
    GroupNormalization GroupQueryAttention GroupedQueryAttention HashedCrossing Hashing Identity InputLayer
    IntegerLookup LSTM LSTMCell Layer LayerNormalization LeakyReLU Masking Maximum MelSpectrogram Minimum
    MultiHeadAttention Multiply Normalization PReLU Permute Pipeline RMSNormalization RNN RandomBrightness
    RandomContrast RandomCrop RandomFlip RandomRotation RandomTranslation RandomZoom ReLU RepeatVector Rescaling
    Reshape Resizing ReversibleEmbedding STFTSpectrogram SimpleRNN SimpleRNNCell Softmax SpectralNormalization
    StackedRNNCells StringLookup Subtract TextVectorization TimeDistributed UnitNormalization
"""
_RANKED_LAYERS = """
    AdaptiveAveragePooling AdaptiveMaxPooling AveragePooling Conv ConvLSTM Cropping DepthwiseConv GlobalAveragePooling
    GlobalMaxPooling MaxPooling SeparableConv SpatialDropout UpSampling ZeroPadding
"""
_INITIALIZERS = """
    Constant GlorotNormal GlorotUniform HeNormal HeUniform Identity IdentityInitializer LecunNormal LecunUniform Ones
    Orthogonal OrthogonalInitializer RandomNormal RandomUniform STFT TruncatedNormal VarianceScaling Zeros
"""
_ARRAY_OPERATIONS = """
    Abs Absolute Add All Any Argmax BroadcastTo Clip Concatenate Cos Cumsum Diff Divide Einsum Equal Exp ExpandDims
    Flip GetItem Greater GreaterEqual Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Matmul Max Maximum Mean
    Min Minimum Moveaxis Multiply Negative NotEqual OnesLike Pad Power Repeat Reshape Roll Sign Sin Split Sqrt Square
    Squeeze Stack Std Subtract Sum Swapaxes Take Tanh Tile Transpose TrueDivide Var Where ZerosLike
"""
_MODELS = {"Functional", "Model", "Sequential"}
_CLASSES_BY_MODULE = {
    "keras": {*_MODELS, "DTypePolicy", "FloatDTypePolicy"},
    "keras.src.models.functional": _MODELS,
    "keras.layers": {*_LAYERS.split(), *_expand_ranks(_RANKED_LAYERS)},
    "keras.initializers": set(_INITIALIZERS.split()),
    "keras.regularizers": {"L1", "L1L2", "L2", "OrthogonalRegularizer"},
    "keras.constraints": {"MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"},
    "keras.dtype_policies": {"DTypePolicy", "FloatDTypePolicy", "QuantizedDTypePolicy"},
    "keras.src.ops.numpy": set(_ARRAY_OPERATIONS.split()),
    "keras.src.ops.nn": {"Elu", "Gelu", "LeakyRelu", "Normalize", "OneHot", "Relu", "Sigmoid", "Silu", "Softmax"},
    "keras.src.ops.core": {"Cast", "Slice", "StopGradient", "Unstack"},
}
_LITERALS = {"__bytes__", "__ellipsis__", "__keras_tensor__", "__numpy__", "__slice__", "__tensor__", "__tuple__"}
_FUNCTION_MODULES = ("builtins", "keras.activations", "keras.src.activations.activations")


def sanitize_config(value: Any) -> Any:
    """Copy a config without its `compile_config` entries. Raise `Error` for an entry outside the allowlist."""
    if isinstance(value, list):
        return [sanitize_config(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_name" in value and not _is_allowed(value):
        name = value.get("config") if value["class_name"] == "function" else value["class_name"]
        raise Error(f"its config names '{str(name)[:60]}', which is not in the allowlist of Keras's built-in classes")
    if isinstance(value.get("vocabulary"), str):  # a path, which the lookup layers would open
        raise Error("a layer's vocabulary is a reference to another file")
    for key in ("activation", "recurrent_activation"):
        if isinstance(value.get(key), str) and value[key] not in ACTIVATION_NAMES:
            raise Error(f"its config names the {key} '{value[key][:60]}', which is not built into Keras")
    return {key: sanitize_config(item) for key, item in value.items() if key != "compile_config"}


def _is_allowed(entry: dict[str, Any]) -> bool:
    class_name, module = entry["class_name"], entry.get("module")
    if not isinstance(class_name, str):
        return False
    if class_name in _LITERALS:
        return module is None
    if class_name == "function":
        name = entry.get("config")
        is_activation = isinstance(name, str) and name in ACTIVATION_NAMES
        return is_activation and module in _FUNCTION_MODULES and entry.get("registered_name") in (name, "function")
    if entry.get("registered_name") not in (None, class_name):
        return False
    if "module" not in entry:  # the .h5 format records none, and Keras searches its own namespaces
        return any(class_name in names for names in _CLASSES_BY_MODULE.values())
    return isinstance(module, str) and class_name in _CLASSES_BY_MODULE.get(module, ())
