"""Locate the package's data, read text files, and write files atomically."""

import io
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, suggest_name

StrPath = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the templates inside the package, a checkout beside it.
TEMPLATE_DIRECTORY = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"


@cache
def list_templates(directory: str) -> dict[str, Path]:
    """Return the path of each TOML file in the templates subdirectory `directory`, by name."""
    return {
        path.stem: path for path in sorted((TEMPLATE_DIRECTORY / directory).glob("*.toml"), key=lambda path: path.stem)
    }


def check_user_file(name: str, kind: str, allowed_names: Iterable[str]) -> None:
    """Reject a `name` that is not built in, unless it is a .toml path or an existing file."""
    if not (name.lower().endswith(".toml") or os.path.isfile(name)):
        raise Error(f"Unknown {kind} '{name}'. {suggest_name(name, allowed_names)} A custom {kind} is a .toml file.")


def read_text(path: StrPath, limit: int) -> str:
    """Read a UTF-8 file of at most `limit` bytes."""
    try:
        with open(path, "rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, limit, path)
            return decode_text(file.read(), limit, path)
    except OSError as error:
        raise Error(f"{path}: cannot read the file: {error.strerror}.") from None


def decode_text(data: bytes, limit: int, location: StrPath) -> str:
    """Decode at most `limit` bytes of UTF-8, with any line endings."""
    _check_size(len(data), limit, location)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        if b"\0" in data[:512] and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise Error(f"{location}: expected a text file, got a binary file. Check the path.") from None
        raise Error(f"{location}: the file is not UTF-8 text. Save it again with the encoding UTF-8.") from None


def _check_size(byte_count: int, limit: int, location: StrPath) -> None:
    if byte_count > limit:
        raise Error(f"{location}: the file is larger than the limit of {limit:,} bytes.")


def parse_toml(text: str, source: StrPath) -> dict[str, Any]:
    """Parse TOML that came from `source`."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{source}: this is not valid TOML: {error}.{_get_toml_hint(text, str(error))}") from None


def _get_toml_hint(text: str, message: str) -> str:
    """Return a hint for the common causes: a backslash in double quotes, or a non-ASCII punctuation character."""
    import unicodedata

    if "'\\'" in message or "hex value" in message:
        return " Put LaTeX and Windows paths in single quotes, which keep backslashes."
    position = re.search(r"line (\d+), column (\d+)", message)
    character = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :][:1] if position else ""
    if character.isascii():
        return ""
    hint = "Put such text in plain quotes." if character.isalpha() else "Type signs, digits and spaces in ASCII."
    return f" It has {character!r} ({unicodedata.name(character, 'unnamed')}) there. {hint}"


def read_toml(path: StrPath) -> dict[str, Any]:
    """Read a TOML file."""
    return parse_toml(read_text(path, limits.SETTINGS_BYTES), path)


def check_keys(table: Mapping[str, object], allowed_names: Iterable[str], location: object) -> None:
    """Reject a key of `table` that is not in `allowed_names`, so that a typo is never ignored."""
    choices = list(allowed_names)
    for key in table:
        if key not in choices:
            raise Error(f"{location}: unknown key '{key}'. {suggest_name(key, choices)}")


def check_not_input(target: StrPath, inputs: Iterable[StrPath]) -> None:
    """Reject a `target` that resolves to the same file as one of `inputs`."""
    if os.path.exists(target) and any(os.path.exists(path) and os.path.samefile(target, path) for path in inputs):
        raise Error(f"{target}: this file is also an input. Choose another path.")


def write_file_atomically(path: StrPath, data: bytes) -> Path:
    """Write a file so that a failure preserves its previous content."""
    return write_files_atomically({Path(path): data})[0]


def write_files_atomically(files: Mapping[Path, bytes]) -> list[Path]:
    """Write all `files` to temporary paths before renaming any, so that a failure changes nothing."""
    temporary_paths: dict[Path, tuple[Path, Path]] = {}
    new_directories: list[Path] = []
    try:
        for path, data in files.items():
            target = Path(os.path.realpath(path))
            if target.is_dir():
                raise Error(f"{path}: cannot write the file: it is a directory. Choose another path.")
            new_directories += [directory for directory in reversed(target.parents) if not directory.exists()]
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = (
                target.parent / f".{os.urandom(8).hex()}.{target.name[-50:]}.part"
            )  # unique among threads too
            temporary_paths[path] = temporary_path, target
            temporary_path.write_bytes(data)
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
        for path in files:
            os.replace(*temporary_paths[path])
        new_directories.clear()
    except OSError as error:
        cause = (
            f"'{error.filename}' is a file, not a directory" if isinstance(error, FileExistsError) else error.strerror
        )
        raise Error(f"{path}: cannot write the file: {cause}. Choose another path.") from None
    finally:
        for remove in [temporary_path.unlink for temporary_path, _ in temporary_paths.values()] + [
            new_directory.rmdir for new_directory in reversed(new_directories)
        ]:
            with suppress(OSError):
                remove()
    return list(files)
