"""Write to a console in any encoding."""

import codecs
import io
import os
import sys

_TRANSLITERATIONS = {"σ": "sigma", "×": "x", "→": "->", "⊙": "(.)", "·": ".", "′": "'", "−": "-", "\u0303": "~"}


def _transliterate_characters(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    unencodable = error.object[error.start : error.end]
    return "".join(
        _TRANSLITERATIONS.get(character) or character.encode("unicode_escape").decode() for character in unencodable
    ), error.end


def prepare_streams() -> None:
    """Make standard output and error transliterate the characters that their encoding lacks."""
    codecs.register_error("transliterate", _transliterate_characters)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="transliterate")


def write_stderr(*lines: object) -> None:
    """Write each of `lines`, such as a path, a note or an error, to standard error."""
    for line in lines:
        print(line, file=sys.stderr, flush=True)


def write_stdout(result: str | bytes) -> None:
    """Write all of `result` to standard output."""
    if isinstance(result, str):
        result = f"{result}\n".replace("\n", os.linesep).encode(sys.stdout.encoding, sys.stdout.errors or "strict")
    remaining = memoryview(result)
    while remaining:  # an unbuffered stream may take only a part, and reports the cause at the next write
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.flush()
