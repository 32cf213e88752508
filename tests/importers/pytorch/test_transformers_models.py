"""The recurrent layers of transformers give the states that the library keeps in its own caches."""

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.roles import find_roles

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("transformers.initialization")

CONFIGS = {
    "Mamba": {"state_size": 3, "time_step_rank": 2},
    "Mamba2": {"state_size": 3, "num_heads": 4, "head_dim": 4, "n_groups": 2, "chunk_size": 4},
    "Rwkv": {"attention_hidden_size": 8, "intermediate_size": 8, "rescale_every": 1},
    "RecurrentGemma": {"num_attention_heads": 2, "intermediate_size": 8, "lru_width": 8, "num_hidden_layers": 3},
    "xLSTM": {
        "num_heads": 2,
        "hidden_size": 128,  # its cache rounds the sizes up to multiples of 64
        "chunk_size": 4,
    },
}
CELL_NAMES = {"Mamba": "Mamba", "Mamba2": "Mamba-2", "Rwkv": "RWKV-4", "RecurrentGemma": "RG-LRU", "xLSTM": "mLSTM"}
IDS = torch.tensor([[3, 1, 4, 1, 5, 9, 2], [6, 5, 3, 5, 8, 9, 7]])


def create_model(name, suffix="Model", **changes):
    torch.manual_seed(0)
    settings = {"vocab_size": 10, "hidden_size": 8, "num_hidden_layers": 2, **CONFIGS[name], **changes}
    with transformers.initialization.no_init_weights():  # xLSTM's own fails for fused weights with biases
        net = getattr(transformers, name + suffix)(getattr(transformers, f"{name}Config")(**settings))
    for parameter in net.parameters():  # the initial zeros and ones would hide a misplaced parameter
        torch.nn.init.normal_(parameter, std=0.5 if parameter.numel() < 1000 else 0.1)
    return net.eval()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("use_bias", [False, True])
def test_mamba_state_equals_the_cache(use_bias):
    net = create_model("Mamba", use_bias=use_bias)
    cache = net(IDS, use_cache=True).cache
    for layer in (0, 1):
        assert_close(ld.capture(net, IDS, layer=layer, sample=1)["h"][-1], cache.get_recurrent_state(layer)[1])


@pytest.mark.parametrize("changes", [{}, {"use_bias": True, "time_step_limit": (0.4, 0.9)}])
def test_mamba2_state_of_each_head_equals_the_cache(changes):
    net = create_model("Mamba2", **changes)
    state = net(IDS, use_cache=True).cache.get_recurrent_state(0)
    for head in range(4):
        trace = ld.capture(net, IDS, layer=0, head=head, sample=1)
        assert_close(trace["h"][-1], state[1, head])
        assert str(trace.caveats[0]) == f"Head {head} (0–3)."
    assert trace.cell.inputs == ("x", "v", "B", "C")


def test_rwkv_states_equal_the_cache_and_the_weights_are_restored():
    net = create_model("Rwkv")
    weights = {key: tensor.clone() for key, tensor in net.state_dict().items()}
    trace = ld.capture(net, IDS)
    assert all(torch.equal(tensor, weights[key]) for key, tensor in net.state_dict().items())
    numerator, denominator, exponent = (state[0, :, 1] for state in net(IDS, use_cache=True).state[2:])
    assert_close(trace["a"][-1], numerator * exponent.exp())
    assert_close(trace["b"][-1], denominator * exponent.exp())


def test_recurrent_gemma_state_equals_the_module_state_across_a_reset():
    net, positions = create_model("RecurrentGemma"), torch.tensor([[0, 1, 2, 0, 1, 2, 3]])
    outputs = []
    net.layers[1].temporal_block.rg_lru.register_forward_hook(lambda _, __, output: outputs.append(output))
    trace = ld.capture(net, IDS, position_ids=positions, head=1, sample=1)
    assert_close(trace["h"], outputs[0][1, :, 4:])
    np.testing.assert_allclose(trace["h"][[0, 3]], (trace["i"] * trace["x"])[[0, 3]])


@pytest.mark.parametrize(
    "changes", [{}, {"weight_mode": "fused", "use_bias": True}, {"gate_soft_cap": 1.5}, {"max_inference_chunksize": 4}]
)
def test_xlstm_states_equal_the_cache(changes):
    net = create_model("xLSTM", **changes)
    C, n, m = (state[0, 1] for state in net(IDS, use_cache=True).cache.rnn_state[1])
    trace = ld.capture(net, IDS, head=1)
    assert_close(trace["C"][-1], C.T)
    assert_close(trace["n"][-1], n)
    assert_close(trace["m"][-1], m)


@pytest.mark.parametrize("name", CONFIGS)
def test_language_model_trace_uses_the_catalogue_cell_and_renders(name):
    trace = ld.capture(create_model(name, "ForCausalLM"), input_ids=IDS, tokens=list("abcdefg"))
    assert trace.cell.name == CELL_NAMES[name]
    assert str(ld.Cell.from_equations(str(trace.cell))) == str(trace.cell)
    for command in (ld.draw, ld.heatmap, ld.gradients):
        assert "<svg" in command(trace).to_svg()


@pytest.mark.parametrize("name", ["Mamba", "Mamba2"])
def test_padding_steps_are_omitted(name):
    net, mask = create_model(name), torch.tensor([[0, 0, 1, 1, 1, 1, 0]] * 2)
    padded = ld.capture(net, IDS, attention_mask=mask, tokens=list("abcdefg"))
    np.testing.assert_allclose(padded["h"], ld.capture(net, IDS[:, 2:6])["h"], atol=1e-4)
    assert padded.tokens == tuple("cdef")


@pytest.mark.parametrize("name", CONFIGS)
def test_batch_matches_per_sample_traces_and_the_model_prediction(name):
    net = create_model(name, "ForCausalLM")
    trace, traces = ld.capture(net, IDS, layer=0, sample=1), ld.capture(net, IDS, layer=0, sample="all")
    np.testing.assert_allclose(traces[trace.cell.output][1], trace[trace.cell.output], atol=1e-9)
    assert_close(trace.prediction, net(IDS).logits[1])


@pytest.mark.parametrize(
    ("name", "signal", "bias_name", "rows"),
    [
        ("Mamba", "W_delta @ s + b_delta", "layers.0.mixer.dt_proj.bias", slice(None)),
        ("Mamba2", "W_delta @ x + b_delta", "layers.0.mixer.dt_bias", slice(1, 2)),
        ("RecurrentGemma", "W_x @ x + b_x", "layers.0.temporal_block.rg_lru.input_gate_bias", 1),
        ("Rwkv", "u", "blocks.0.attention.time_first", slice(None)),
        ("xLSTM", "W_f @ x + b_f", "blocks.0.mlstm_layer.fgate_preact.bias", slice(1, 2)),
    ],
)
def test_gradient_of_the_prediction_equals_autograd(name, signal, bias_name, rows):
    net, head = create_model(name), int(rows != slice(None))
    gradients = ld.capture(net, IDS, layer=0, head=head, sample=1, output_index=-1).gradients()
    entry = net(IDS, use_cache=False).last_hidden_state[1, -1, -1]
    assert_close(gradients[signal].sum(0), torch.autograd.grad(entry, net.get_parameter(bias_name))[0][rows])


@pytest.mark.parametrize(
    ("name", "roles"), [("RecurrentGemma", {"a": "decay", "i": "input"}), ("xLSTM", {"f": "forget", "i": "input"})]
)
def test_variant_preserves_the_roles_of_the_catalogue_cell(name, roles):
    cell = ld.capture(create_model(name), IDS).cell
    assert {signal: find_roles(cell).get_role(signal) for signal in roles} == roles


def test_generation_is_captured_as_one_run():
    net = create_model("Mamba2", "ForCausalLM")
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "do_sample": False, "attention_mask": torch.ones_like(IDS)}
    expected = ld.capture(net, net.generate(IDS, **options)[:, :-1])
    np.testing.assert_allclose(ld.capture(net.generate, IDS, **options)["h"], expected["h"], atol=1e-4)


def test_bfloat16_model_matches_within_rounding_tolerance():
    net = create_model("Mamba")
    expected = ld.capture(net, IDS, layer=0)["h"]
    np.testing.assert_allclose(ld.capture(net.bfloat16(), IDS, layer=0)["h"], expected, atol=0.05)


def test_state_of_an_earlier_call_is_rejected():
    net = create_model("Rwkv")
    with pytest.raises(Error, match=r"differs from the model's.*without the cache"):
        ld.capture(net, IDS, state=net(IDS, use_cache=True).state)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"layer": 2}, "there are 2 layers"), ({"head": 4}, "there are 4 heads"), ({"layer": 0, "rnn": "1"}, "Omit one")],
)
def test_invalid_selection_is_reported(options, message):
    with pytest.raises(Error, match=message):
        ld.capture(create_model("Mamba2"), IDS, **options)


def test_trace_contains_only_the_captured_layer():
    trace = ld.capture(create_model("Mamba"), IDS, layer=1)
    assert ld.draw(trace, layer=1).to_svg() == ld.draw(trace).to_svg()
    with pytest.raises(Error, match="contains only layer 1"):
        ld.draw(trace, layer=0)


def test_head_is_rejected_for_a_model_without_heads():
    with pytest.raises(Error, match="head"):
        ld.load("lstm", head=1)
    with pytest.raises(Error, match="capture takes layer= only for"):
        ld.capture(torch.nn.GRU(2, 3), torch.ones(4, 2), layer=0)


def test_saved_model_directory_encodes_text_with_its_tokenizer(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    net = create_model("Mamba2", "ForCausalLM")
    net.save_pretrained(tmp_path)
    tokenizer = Tokenizer(models.WordLevel({"the": 3, "cat": 1, "sat": 4}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    expected = ld.capture(net, IDS[:1, :3], layer=0, head=2)["h"]
    np.testing.assert_allclose(ld.load(net, rnn="layers.0", head=2).run(IDS[0, :3])["h"], expected)
    assert "layers.0.mixer" in ld.heatmap(tmp_path, text="the cat sat", layer=0, head=2).to_svg()
    trace = ld.load(tmp_path / "model.safetensors", rnn="layers.0", head=2).run(text="the cat sat")
    np.testing.assert_allclose(trace["h"], expected)
    assert trace.tokens == ("the", "cat", "sat")


def test_states_of_all_samples_equal_the_cache():
    net = create_model("Mamba")
    traces = ld.capture(net, IDS, layer=0, sample="all")
    assert_close(traces["h"][:, -1], net(IDS, use_cache=True).cache.get_recurrent_state(0))
    assert len(ld.stats(traces).unit_statistics["half_life"]) == traces["h"].shape[2]
