"""Skip an option that does not apply, where the caller has declared it optional.

A build's defaults, and options that several subjects share, apply only where they can. Code that finds an option
inapplicable calls `skip_or_reject`, and continues as if the option were absent.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from lstm_diagrams.common.errors import InapplicableOptionError


class _SkippingScope(NamedTuple):
    optional_names: tuple[str, ...]
    skipped: dict[str, str]  # the reason, by option


_NOTHING_OPTIONAL = _SkippingScope((), {})
_SCOPE = ContextVar("skipping_scope", default=_NOTHING_OPTIONAL)


@contextmanager
def allow_skipping(names: Iterable[str]) -> Iterator[dict[str, str]]:
    """Make the options in `names` optional, and yield the dict that collects the skipped ones with their reasons."""
    scope = _SkippingScope(tuple(names), {})
    token = _SCOPE.set(scope)
    try:
        yield scope.skipped
    finally:
        _SCOPE.reset(token)


def skip_or_reject(message: str, *candidates: str) -> str:
    """Record as skipped, and return, the entry of `candidates` that was declared optional first.

    Raise `InapplicableOptionError` with `message` if none is optional. A candidate is an option name, optionally
    followed by a key, as in "initial c".
    """
    scope = _SCOPE.get()
    by_name = {candidate.partition(" ")[0]: candidate for candidate in candidates}
    for name in scope.optional_names:
        if name in by_name:
            scope.skipped.setdefault(by_name[name], message)
            return by_name[name]
    raise InapplicableOptionError(message, next(iter(by_name)))


def list_skipped_options() -> list[str]:
    """Return the options that have been skipped so far in the innermost `allow_skipping` block."""
    return list(_SCOPE.get().skipped)
