"""Limit BLAS to one thread in the time loops, where threads that wait for a busy core make each product far slower."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

_lock = Lock()


@cache
def _get_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread inside the block, unless OPENBLAS_NUM_THREADS is set."""
    with ExitStack() as stack:
        # The limit is process-wide: overlapping blocks must not save and restore one another's setting.
        if "OPENBLAS_NUM_THREADS" not in os.environ and _lock.acquire(blocking=False):
            stack.callback(_lock.release)
            stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        yield
