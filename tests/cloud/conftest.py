import os
import time

import psycopg
import pytest

from tests.cloud.direct import direct
from tests.cloud.servers import PG_CTL, in_thread, postgresql


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("POCKETRL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("POCKETRL_DATABASE", raising=False)


@pytest.fixture(scope="session")
def postgres():
    if not PG_CTL or os.name != "posix":
        pytest.skip("needs PostgreSQL's server programs")
    with postgresql("-F") as (url, _):
        yield url


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with in_thread(tmp_path_factory.mktemp("cloud") / "cloud.db") as running:
        yield running


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def location(request, tmp_path_factory):
    if request.param == "sqlite":
        return tmp_path_factory.mktemp("cloud") / "cloud.db"
    return request.getfixturevalue("postgres")


@pytest.fixture
def service(tmp_path):
    """A server without threads, which has learned all there is whenever a device downloads."""
    with direct(tmp_path / "cloud.db") as running:
        yield running


@pytest.fixture
def new_postgres(postgres):
    """Return a function that makes an empty database, and gives its URL."""

    def make(options=""):
        name = f"test_{time.time_ns()}"
        with psycopg.connect(postgres, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return postgres.replace("/postgres?", f"/{name}?")

    return make
