"""Each reader gives a result or a `PocketError`, whatever it is given, and the result is usable.

The longer run is: pytest tests/fuzz --hypothesis-profile=long
"""

import faulthandler
import sys

import pytest
from hypothesis import Phase, settings

settings.register_profile("long", phases=(Phase.generate, Phase.shrink))
HUNG_SECONDS = 1800


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Work in an empty folder. A kernel that hangs cannot be interrupted, so that ends the run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POCKETRL_HOME", str(tmp_path / "home"))
    faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
