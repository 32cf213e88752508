"""Open a live transformers model, or the directory that `save_pretrained` wrote, as a subject."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import read_text
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.module_selection import ModuleCandidate
from lstm_diagrams.importers.pytorch.model_call import ModelCall
from lstm_diagrams.importers.pytorch.transformers_models.layers import (
    ARCHITECTURES,
    SelectedHead,
    is_requested,
    list_layers,
    select_layer_head,
)
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.whole_model import ModelInput, WholeModel


def find_live_modules(net: Any, source: str, options: ModelOptions, tokenizer: Any = None) -> list[ModuleCandidate]:
    """Return the one layer that `options` select, or nothing if `net` has no supported layer."""
    if not is_requested(layers := list_layers(net), options.rnn):
        return []
    selected = select_layer_head(layers, options.rnn, options.layer, options.head, source)

    def read_model() -> Model:
        takes_ids = is_instance(net, "transformers.modeling_utils", "PreTrainedModel")
        whole_model = WholeModel(
            "token_ids" if takes_ids else "unknown",
            (None,) if takes_ids else None,
            (type(net).__name__,),
            partial(_run_model, net, selected, source, tokenizer),
            has_tokenizer=tokenizer is not None and options.vocab is None,
        )
        return selected.read_model(source).replace(whole_model=whole_model)

    return [ModuleCandidate(selected.layer.name, selected.layer.architecture.class_name, read_model)]


def find_saved_modules(directory: Path, options: ModelOptions) -> list[ModuleCandidate]:
    """Return the one layer that `options` select, or nothing if config.json names no supported model."""
    config: dict[str, Any] = {}
    with suppress(ValueError, TypeError, RecursionError):  # any other config.json
        config = dict(json.loads(read_text(directory / "config.json", limits.CELL_FILE_BYTES)))
    if config.get("model_type") not in [architecture.model_type for architecture in ARCHITECTURES]:
        return []
    if not (find_spec("transformers") and find_spec("torch")):
        raise Error(f"{directory}: this model needs transformers. Install it: pip install transformers torch")
    net, tokenizer = _load_directory(directory, "ForCausalLM" in str(config.get("architectures")))
    return find_live_modules(net, directory.resolve().name, options, tokenizer)


def _load_directory(directory: Path, is_language_model: bool) -> tuple[Any, Any]:
    """Return the model, built from the library's own classes and no pickle, and its tokenizer or None."""
    from tokenizers import Tokenizer
    from transformers import AutoModel, AutoModelForCausalLM

    if not any(directory.glob("*.safetensors")):
        raise Error(
            f"{directory}: there is no .safetensors file, and a pickle is never run. "
            "Save the model with save_pretrained, or pass the live model to ld.capture."
        )
    tokenizer_path = directory / "tokenizer.json"
    try:
        net, report = (AutoModelForCausalLM if is_language_model else AutoModel).from_pretrained(
            directory,
            local_files_only=True,
            trust_remote_code=False,
            use_safetensors=True,
            attn_implementation="eager",  # any other value in config.json could name a kernel to download
            output_loading_info=True,
        )
        tokenizer = Tokenizer.from_file(str(tokenizer_path)) if tokenizer_path.is_file() else None
    except Exception as error:  # transformers, safetensors and tokenizers each raise their own types
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Error(f"{directory}: transformers cannot load it ({cause}). Save or download it again.") from None
    if missing_keys := sorted(report["missing_keys"]):  # transformers fills them with random values
        raise Error(f"{directory}: the weights have no tensor '{missing_keys[0]}'. Save or download the model again.")
    return net, tokenizer


def _run_model(net: Any, selected: SelectedHead, source: str, tokenizer: Any, model_input: ModelInput) -> Trace:
    from lstm_diagrams.importers.pytorch.transformers_models.capture import capture_head

    data, tokens = model_input.data, model_input.tokens
    if data.dtype.kind == "U":
        data, tokens = _encode_text(tokenizer, str(data))
    batch = data if model_input.is_batch else data[None]
    try:
        return capture_head(ModelCall(net, (batch,), {}, model_input.sample), selected, tokens, source)
    except Error:
        raise
    except Exception as error:  # such as a token id beyond the embedding table
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        raise Error(
            f"{source}: forward failed on an input of shape {batch.shape} ({cause}). Check the token ids, "
            "or call ld.capture(net, *args) with all of forward's arguments."
        ) from None


def _encode_text(tokenizer: Any, text: str) -> tuple[NDArray[np.int64], Sequence[str]]:
    encoding = tokenizer.encode(text)
    if not encoding.ids:
        raise Error(f"{format_option('text')}: the text is empty. Provide at least one token.", "text")
    spans = zip(encoding.offsets, encoding.tokens, strict=True)
    return np.array(encoding.ids), [text[start:end] or token for (start, end), token in spans]
