import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Where the certificates for loopback go."""
    monkeypatch.setenv("POCKETRL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
