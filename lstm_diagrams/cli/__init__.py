"""The command line: parse the arguments, make one library call and write its result."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from lstm_diagrams.common.errors import Error, use_front_end


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command in the command-line arguments `args`, and exit with its status code."""
    # In a process this short, looking for cycles during imports and again at exit would take an eighth of the time.
    is_main_process = args is None
    if is_main_process:
        gc.set_threshold(100_000)
        # Threads that meet at every step make a run many times slower as soon as another program wants a core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with use_front_end("command"):
            status = _run_command_line(args)
    except KeyboardInterrupt:
        status = 130
    # PyTorch's extension modules report frozen objects as leaks on standard error.
    if is_main_process and "torch" not in sys.modules:
        gc.freeze()
    sys.exit(status)


def _run_command_line(args: Sequence[str] | None) -> int:
    import click

    from lstm_diagrams.cli.argument_parser import create_root_command
    from lstm_diagrams.cli.console import prepare_streams, write_stderr

    prepare_streams()
    try:
        # Click would expand $maths$ and * in every argument on Windows.
        return create_root_command().main(args, "lstm-diagrams", standalone_mode=False, windows_expand_args=False) or 0
    except click.Abort:
        return 130
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except Error as error:
        write_stderr(f"Error: {error}")
    except MemoryError:
        write_stderr("Error: there is not enough memory. Choose fewer --steps, a smaller --scale or a smaller model.")
    except OSError as error:
        write_stderr(f"Error: {error.filename or 'standard output'}: {error.strerror or error}.")
        if not error.filename:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again at exit
    return 1
