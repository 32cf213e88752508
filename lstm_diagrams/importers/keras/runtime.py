"""Load a saved model into the user's own Keras, without running any code that the file carries."""

import json
import os
import shutil
import sys
import warnings
import zipfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.keras.allowlist import sanitize_config
from lstm_diagrams.importers.keras.container import WEIGHTS_MEMBER, SavedKerasModel, open_saved_model
from lstm_diagrams.importers.keras.hdf5 import get_max_decompressed_bytes, import_h5py
from lstm_diagrams.importers.keras.weights_only import NO_CONFIG_REASON

_BACKENDS = ("tensorflow", "jax", "torch")


def format_layer_input_hint() -> str:
    """Return the hint for a model that Keras cannot run."""
    return f"Give the recurrent layer's own input, with {format_option('input_at', 'layer')}"


def load_keras_model(path: Path, hint: str = "") -> Any:
    """Return the Keras model in `path`. Keras reads a temporary copy whose config has passed the allowlist."""
    saved, hint = open_saved_model(path), hint or format_layer_input_hint()
    if reason := find_unrunnable_reason(saved):
        raise Error(f"{path}: the model cannot be run, because {reason}. {hint}, or pass the live model.")
    config_json = json.dumps(sanitize_config(saved.config))
    keras = import_keras(path)
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        try:
            copy = _write_copy(path, config_json, Path(directory))
            return keras.saving.load_model(copy, compile=False, safe_mode=True)
        except Error:
            raise
        except Exception as error:  # Keras raises many types for a config that it cannot deserialize
            raise Error(
                f"{path}: Keras {keras.__version__} cannot load this file of Keras {saved.version} "
                f"({summarize_exception(error)}). {hint}."
            ) from error


def find_unrunnable_reason(saved: SavedKerasModel) -> str:
    """Return the reason why Keras must not run `saved`, as a message clause, or "" if it is runnable."""
    if not saved.config:
        return NO_CONFIG_REASON
    try:
        config_json = json.dumps(sanitize_config(saved.config))
    except Error as error:
        return str(error)
    if '"hard_sigmoid"' in config_json and not str(saved.version).startswith("3."):
        return "Keras 3 would compute its hard_sigmoid with another slope than Keras 2"
    return ""


def summarize_exception(error: BaseException) -> str:
    """Return the message of the innermost cause of `error` as one line. Outer messages quote the whole config."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    message = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
    return message.partition(" Arguments received by")[0][:240] or type(error).__name__


def import_keras(source: object) -> Any:
    """Return the Keras module, imported with its configured backend if installed, or else with an installed one."""
    if keras := sys.modules.get("keras"):
        return keras
    installed = [name for name in _BACKENDS if find_spec(name)]
    missing = [name for name, is_present in (("keras", find_spec("keras")), ("torch", installed)) if not is_present]
    if missing:
        raise Error(
            f"{source}: running the whole model needs Keras and a backend. Run: pip install {' '.join(missing)}"
        )
    requested = os.environ.get("KERAS_BACKEND")
    if not requested:
        # Keras writes "tensorflow" to keras.json on its first import, even where that is not installed.
        configured = _read_configured_backend()
        os.environ["KERAS_BACKEND"] = configured if configured in installed else installed[0]
    try:
        return import_module("keras")
    except (ImportError, ValueError) as error:
        hint = f"Set KERAS_BACKEND={installed[0]}" if requested else "Run: pip install --upgrade keras"
        raise Error(f"{source}: cannot import Keras ({summarize_exception(error)}). {hint}") from error
    finally:
        if not requested:
            del os.environ["KERAS_BACKEND"]


def _read_configured_backend() -> str:
    path = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"
    try:
        return str(json.loads(path.read_bytes())["backend"])
    except OSError, ValueError, KeyError, TypeError:
        return ""


def _write_copy(path: Path, config_json: str, directory: Path) -> Path:
    """Copy the weights and assets of `path` into `directory`, with `config_json` in place of its config."""
    if path.is_dir():
        shutil.copyfile(path / WEIGHTS_MEMBER, directory / WEIGHTS_MEMBER)
        if (path / "assets").is_dir():
            shutil.copytree(path / "assets", directory / "assets", symlinks=True, ignore=_list_symlinks)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            assets = [member for member in archive.infolist() if member.filename.startswith("assets/")]
            if sum(member.file_size for member in assets) > (
                max_bytes := get_max_decompressed_bytes(path.stat().st_size)
            ):
                raise Error(f"{path}: its assets exceed the limit of {max_bytes:,} bytes. Save the model again.")
            archive.extractall(directory, [archive.getinfo(WEIGHTS_MEMBER), *assets])
    else:
        copy = Path(shutil.copyfile(path, directory / "model.h5"))
        with import_h5py(path).File(copy, "r+") as file:
            file.attrs["model_config"] = config_json
        return copy
    (directory / "config.json").write_text(config_json, "utf-8")
    (directory / "metadata.json").write_text("{}", "utf-8")
    return directory


def _list_symlinks(directory: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(directory, name).is_symlink()]
