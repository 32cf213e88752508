"""A shorter placement search, for the tests that check many cells for faults and not for looks."""

import pytest

from lstm_diagrams.layout.search import selection


@pytest.fixture(autouse=True)
def shorten_search(request, monkeypatch):
    """Limit the search in each test that is not marked `full_search`. The built-in cells' results are stored."""
    if not request.node.get_closest_marker("full_search"):
        monkeypatch.setattr(selection, "_MAX_MOVE_COUNT", 100)
        monkeypatch.setattr(selection, "_CANDIDATE_COUNT", 1)


def pytest_configure(config):
    config.addinivalue_line("markers", "full_search: the placement search runs at its full length")
