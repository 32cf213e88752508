"""Settings and fixtures that all tests share. Other shared code is in tests/support/."""

import os

os.environ.setdefault("KERAS_BACKEND", "torch")

pytest_plugins = ["browser", "quick_search"]
