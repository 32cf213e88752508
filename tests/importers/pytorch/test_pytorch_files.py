"""Models saved by PyTorch in each format give PyTorch's own output."""

import argparse
import itertools
import zipfile

import numpy as np
import pytest

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.loader import list_modules, load_model

torch = pytest.importorskip("torch")
nn = torch.nn
prune = pytest.importorskip("torch.nn.utils.prune")
safetensors = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")

X = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self, rnn, **others):
        super().__init__()
        self.rnn = rnn
        for name, module in others.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.rnn(x)


class WeightDrop(nn.Module):
    """The layouts of AWD-LSTM (raw weights inside the module) and fastai (above it), with a stale copy."""

    def __init__(self, module, inside):
        super().__init__()
        self.module = module
        (module if inside else self).weight_hh_l0_raw = nn.Parameter(module.weight_hh_l0.detach().clone())
        module.weight_hh_l0 = nn.Parameter(nn.functional.dropout(module.weight_hh_l0.detach()))


class Doubled(nn.GRUCell):
    def forward(self, x, h=None):
        return 2 * super().forward(x, h)


def save_nested_checkpoint(net, path):
    optimizer = torch.optim.Adam(net.parameters(), lr=0)
    sum(weight.sum() for weight in net.parameters()).backward()
    optimizer.step()
    weights = {f"module._orig_mod.{key}": value for key, value in net.state_dict().items()}
    extras = {"args": argparse.Namespace(lr=0.1), "loss": np.float32(2), "seen": {1, 2}, "history": np.arange(3.0)}
    torch.save({"run": [{"model": weights}], "optimizer": optimizer.state_dict(), **extras}, path)


def save_shared_storage(net, path, **keywords):
    """Save every tensor as a transposed view into one storage."""
    state = net.state_dict()
    flat = torch.cat([tensor.t().flatten() for tensor in state.values()])
    pieces = flat.split([tensor.numel() for tensor in state.values()])
    views = {key: piece.view(state[key].t().shape).t() for key, piece in zip(state, pieces, strict=True)}
    torch.save(views, path, **keywords)


def save_recompressed(net, path):
    torch.save(net.state_dict(), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


LEGACY = {"_use_new_zipfile_serialization": False}
STATE_DICTS = {
    "zip": lambda net, path: torch.save(net.state_dict(), path),
    "legacy": lambda net, path: torch.save(net.state_dict(), path, **LEGACY),
    "parameters, protocol 5": lambda net, path: torch.save(net.state_dict(keep_vars=True), path, pickle_protocol=5),
    "safetensors": lambda net, path: safetensors.save_file(net.state_dict(), path),
    "nested": save_nested_checkpoint,
    "shared": save_shared_storage,
    "shared, legacy": lambda net, path: save_shared_storage(net, path, **LEGACY),
    "zipped again": save_recompressed,
}
MODULES = {
    "whole": torch.save,
    "whole, legacy": lambda net, path: torch.save(net, path, **LEGACY),
}
SAVE_FUNCTIONS = STATE_DICTS | MODULES
LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4),
    "projected stack": lambda: nn.LSTM(3, 6, 2, bidirectional=True, proj_size=2),
    "projected, no bias": lambda: nn.LSTM(3, 4, bias=False, proj_size=3),
    "gru stack": lambda: nn.GRU(3, 4, 2, bias=False, bidirectional=True, dropout=0.5).eval(),
    "relu stack": lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bidirectional=True),
    "tanh": lambda: nn.RNN(3, 4),
    "lstm cell": lambda: nn.LSTMCell(3, 4),
    "gru cell": lambda: nn.GRUCell(3, 4, bias=False),
    "relu cell": lambda: nn.RNNCell(3, 4, nonlinearity="relu"),
    "tanh cell": lambda: nn.RNNCell(3, 4),
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return str(tmp_path / "model.bin")


def compute_torch_output(layer, x=X):
    with torch.no_grad():
        if isinstance(layer, nn.RNNBase):
            return layer(x)[0]
        states = [None]
        for step in x:
            states.append(layer(step, states[-1]))
        return torch.stack([state[0] if isinstance(state, tuple) else state for state in states[1:]])


def assert_h_equals(subject, expected, **options):
    np.testing.assert_allclose(
        load_model(subject, ModelOptions(**options)).run(X.numpy())["h"], expected, rtol=0, atol=2e-6
    )


@pytest.mark.parametrize("form", SAVE_FUNCTIONS)
@pytest.mark.parametrize("kind", LAYERS)
def test_each_layer_matches_pytorch_in_each_format(path, kind, form):
    layer = LAYERS[kind]()
    SAVE_FUNCTIONS[form](Net(layer, head=nn.Linear(4, 2)), path)
    activation = getattr(layer, "nonlinearity", None) if form in STATE_DICTS else None
    assert_h_equals(path, compute_torch_output(layer), activation=activation)


@pytest.mark.parametrize("kind", LAYERS)
def test_live_layers_and_state_dicts_match_pytorch(path, kind):
    layer = LAYERS[kind]()
    for subject in (layer, Net(layer)):
        assert_h_equals(subject, compute_torch_output(layer))
    for state in (layer.state_dict(), {key: value.numpy() for key, value in layer.state_dict().items()}):
        assert_h_equals(state, compute_torch_output(layer), activation=getattr(layer, "nonlinearity", None))


@pytest.mark.parametrize("form", ["zip", "shared, legacy", "safetensors", "whole"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_each_dtype_matches_pytorch(path, form, dtype):
    layer = nn.LSTM(3, 4, 2, bidirectional=True).to(dtype)
    SAVE_FUNCTIONS[form](layer, path)
    live = load_model(layer, ModelOptions())
    for subject in (path, live):
        assert_h_equals(subject, compute_torch_output(layer.float()))
    assert load_model(path, ModelOptions()).run(X.numpy())["h"].dtype == ("f8" if dtype == torch.float64 else "f4")


def test_layers_are_sorted_numerically(path):
    layer = nn.GRU(3, 3, 12)
    SAVE_FUNCTIONS["safetensors"](layer, path)
    assert_h_equals(path, compute_torch_output(layer))


REPARAMETRISED = {
    "weight norm": nn.utils.weight_norm,
    "weight norm by column": lambda layer, name: nn.utils.weight_norm(layer, name, dim=1),
    "weight norm as a whole": lambda layer, name: nn.utils.weight_norm(layer, name, dim=None),
    "new weight norm": nn.utils.parametrizations.weight_norm,
    "new weight norm as a whole": lambda layer, name: nn.utils.parametrizations.weight_norm(layer, name, dim=None),
    "spectral norm": nn.utils.spectral_norm,
    "new spectral norm": nn.utils.parametrizations.spectral_norm,
    "pruned": lambda layer, name: prune.random_unstructured(layer, name, 0.5),
}


@pytest.mark.parametrize("change", REPARAMETRISED)
@pytest.mark.parametrize("kind", ["projected stack", "gru cell"])
def test_reparametrised_weights_match_pytorch(path, kind, change):
    layer = LAYERS[kind]()
    for name in [name for name, _ in layer.named_parameters() if name.startswith("weight")]:
        REPARAMETRISED[change](layer, name)
    compute_torch_output(layer.train())  # spectral norm improves its estimate
    for weight in layer.eval().parameters():
        weight.data.mul_(0.5 + torch.rand_like(weight))  # training makes the plain copy stale
    subjects = [layer]
    for form in (
        ["zip", "legacy"] if "new" in change else ["zip", "legacy", "whole"]
    ):  # PyTorch cannot pickle parametrizations
        SAVE_FUNCTIONS[form](Net(layer), path + form)
        subjects.append(path + form)
    models = [load_model(subject, ModelOptions()) for subject in subjects]
    for model in models:
        assert_h_equals(model, compute_torch_output(layer))


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("form", ["zip", "whole"])
def test_weight_drop_uses_the_raw_weight(path, inside, form):
    layer = nn.LSTM(3, 4)
    expected = compute_torch_output(layer)
    net = Net(WeightDrop(layer, inside))
    SAVE_FUNCTIONS[form](net, path)
    assert_h_equals(path, expected)
    assert_h_equals(net, expected)


@pytest.mark.parametrize("form", ["zip", "whole"])
def test_multiple_modules_require_rnn(path, form):
    net = Net(nn.LSTM(3, 4), rnn2=nn.GRU(3, 2), decoder=Net(nn.GRU(3, 5, 2)))
    SAVE_FUNCTIONS[form](net, path)
    summaries = {found.name: found.summary for found in list_modules(path, ModelOptions())}
    assert summaries == {"rnn": "LSTM, 3 → 4", "rnn2": "GRU, 3 → 2", "decoder.rnn": "GRU, 3 → 5, 2 layers"}
    for name, layer in {"rnn": net.rnn, "2": net.rnn2, "dec": net.decoder.rnn}.items():
        assert_h_equals(path, compute_torch_output(layer), rnn=name)
    for name, message in {None: r"3 recurrent modules.*rnn=.*decoder\.rnn", "rn": "fits 3", "x": "fits none"}.items():
        with pytest.raises(Error, match=message):
            load_model(path, ModelOptions(rnn=name))


@pytest.mark.parametrize("form", ["zip", "whole"])
def test_aliased_module_is_deduplicated(path, form):
    layer = nn.GRU(3, 4)
    net = Net(layer, twin=layer)
    SAVE_FUNCTIONS[form](net, path)
    for subject, name in itertools.product([path, net], [None, "rnn", "twin"]):
        assert_h_equals(subject, compute_torch_output(layer), rnn=name)


@pytest.mark.parametrize("form", ["zip", "safetensors", "whole"])
def test_text_is_embedded(path, form):
    net = Net(nn.LSTM(3, 3), table=nn.Embedding(4, 3), head=nn.Linear(3, 4))
    SAVE_FUNCTIONS[form](net, path)
    trace = load_model(path, ModelOptions(vocab=list("abcd"))).run(text="dab")
    np.testing.assert_allclose(trace["h"], compute_torch_output(net.rnn, net.table(torch.tensor([3, 0, 1]))), atol=2e-6)


def test_multiple_embedding_tables_require_the_embedding_option(path):
    net = Net(nn.GRU(3, 4), source=nn.Embedding(4, 3), target=nn.Embedding(4, 3, max_norm=0.5))
    torch.save(net, path)
    assert_h_equals(path, compute_torch_output(net.rnn))
    with pytest.raises(Error, match=r"embedding=.*source.*target"):
        load_model(path, ModelOptions(vocab=list("abcd")))
    trace = load_model(path, ModelOptions(vocab=list("abcd"), embedding="target")).run(text="ca")
    np.testing.assert_allclose(trace["x"], net.target(torch.tensor([2, 0])).detach(), atol=1e-6)


def test_possible_linear_weight_matrix_requires_the_embedding_option(path):
    torch.save(Net(nn.GRU(3, 3), out=nn.Linear(3, 4, bias=False)).state_dict(), path)
    assert load_model(path, ModelOptions()).embedding is None
    with pytest.raises(Error, match=r'embedding="out\.weight"'):
        load_model(path, ModelOptions(vocab=list("abcd")))
    assert load_model(path, ModelOptions(vocab=list("abcd"), embedding="out")).embedding.name == "out.weight"
    torch.save(Net(nn.GRU(3, 3), encoder=nn.Embedding(4, 3), decoder=nn.Linear(3, 4)).state_dict(), path)
    assert load_model(path, ModelOptions(vocab=list("abcd"))).embedding.name == "encoder.weight"


def test_upstream_layers_are_listed_and_text_does_not_bypass_them(path):
    net = nn.Sequential(nn.Embedding(4, 3), nn.Dropout(), nn.Linear(3, 3), nn.Tanh(), nn.GRU(3, 5), nn.Linear(5, 3))
    torch.save(net, path)
    for subject in net, path:
        assert load_model(subject, ModelOptions()).whole_model.upstream == ("'2' (Linear)", "'3' (Tanh)")
    with pytest.raises(Error, match="text cannot reach"):
        load_model(path, ModelOptions(vocab=list("abcd"), embedding="0"))
    safetensors.save_file(net.state_dict(), path)
    for subject in net.state_dict(), path:
        assert load_model(subject, ModelOptions()).whole_model.upstream == ("perhaps '2'",)
        with pytest.raises(Error, match=r'embedding="0\.weight"'):
            load_model(subject, ModelOptions(vocab=list("abcd")))


class Derived(nn.LSTM):
    pass


def test_saved_subclass_requires_activation(path):
    torch.save(layer := Derived(3, 4), path)
    with pytest.raises(Error, match=r'Derived.*activation="tanh"'):
        load_model(path, ModelOptions())
    assert_h_equals(path, compute_torch_output(layer), activation="tanh")
    assert_h_equals(layer, compute_torch_output(layer))


def make_modified_state_dict(**changes):
    state = nn.LSTM(3, 4).state_dict() | changes
    return {f"rnn.{key}": value for key, value in state.items() if value is not None}


@pytest.mark.parametrize(
    ("make_model", "options", "message"),
    [
        (lambda: nn.RNN(3, 4).state_dict(), {}, 'activation="tanh"'),
        (lambda: nn.RNN(3, 4), {"activation": "relu"}, "uses tanh"),
        (make_modified_state_dict, {"activation": "relu"}, "uses tanh"),
        (make_modified_state_dict, {"gate_activation": "hard_sigmoid(0.2)"}, "uses sigmoid"),
        (make_modified_state_dict, {"seed": 1}, "its own weights"),
        (make_modified_state_dict, {"hidden_size": 5}, "hidden_size=5"),
        (make_modified_state_dict, {"embedding": "table"}, "fits no table"),
        (lambda: make_modified_state_dict(peephole=torch.ones(4)), {}, "unexpected tensors.*peephole"),
        (lambda: make_modified_state_dict(bias_hh_l0=None), {}, "bias_hh_l0 is missing"),
        (lambda: make_modified_state_dict(weight_ih_l2=torch.ones(16, 4)), {}, "weight_ih_l1 is missing"),
        (lambda: make_modified_state_dict(weight_hh_l0=torch.ones(8, 4)), {}, "no LSTM, GRU or simple RNN"),
        (lambda: make_modified_state_dict(bias_ih_l0=torch.ones(3)), {}, "bias has shape"),
        (lambda: make_modified_state_dict(bias_ih_l0=torch.full([16], torch.nan)), {}, "NaN"),
        (lambda: make_modified_state_dict(bias_ih_l0=torch.ones(16, dtype=torch.int8)), {}, "int8"),
        (lambda: make_modified_state_dict(bias_ih_l0=torch.ones(16, device="meta")), {}, "meta"),
        (lambda: nn.utils.parametrizations.orthogonal(nn.GRU(3, 4), "weight_hh_l0").state_dict(), {}, "live model"),
        (lambda: Doubled(3, 4), {}, "Doubled, has a custom forward"),
        (lambda: torch.ao.quantization.quantize_dynamic(Net(nn.LSTM(3, 4))).state_dict(), {}, "quantized"),
        (lambda: torch.ao.quantization.quantize_dynamic(Net(nn.LSTMCell(3, 4))).state_dict(), {}, "quantized"),
        (lambda: nn.Linear(3, 4), {}, "found no LSTM"),
    ],
)
def test_ambiguous_or_invalid_model_is_rejected(path, make_model, options, message):
    torch.save(make_model(), path)
    with pytest.raises(Error, match=message) as error:
        load_model(path, ModelOptions(**options))
    assert path in str(error.value)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRUCell])
def test_quantized_modules_are_rejected(path, layer):
    net = torch.ao.quantization.quantize_dynamic(Net(layer(3, 4)))
    for subject in (net, net.state_dict()):
        with pytest.raises(Error, match="quantized"):
            load_model(subject, ModelOptions())


def test_live_model_evaluates_its_parametrization(path):
    layer = nn.utils.parametrizations.orthogonal(nn.GRU(3, 4), "weight_hh_l0")
    assert_h_equals(layer, compute_torch_output(layer))
