"""Every stored policy and database opens, and the latest version of each format has a fixture."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pocketrl import Policy
from pocketrl.cloud import database as cloud
from pocketrl.cloud import tables
from pocketrl.device import database as device
from pocketrl.device.schema import STEPS
from pocketrl.export.c import flat
from pocketrl.policy import policy
from pocketrl.training.runs import folder, plan

STORED = Path(__file__).parent
CHECKPOINTS, SERVERS = sorted(STORED.rglob("checkpoint.npz")), sorted(STORED.rglob("cloud.db"))
POLICIES = sorted({*STORED.rglob("*.npz")} - {*CHECKPOINTS})
STORES = sorted({*STORED.rglob("*.db")} - {*SERVERS})


def name(path):
    return path.relative_to(STORED).as_posix()


@pytest.mark.parametrize("path", POLICIES, ids=name)
def test_a_policy_opens(path):
    assert Policy.load(path).weights


@pytest.mark.parametrize("path", CHECKPOINTS, ids=name)
def test_a_run_opens(path):
    run = folder.Folder(path.parent)
    assert run.read_plan().world and run.read_checkpoint() and run.read_metrics()


@pytest.mark.parametrize("path", STORES, ids=name)
def test_a_store_is_brought_up_to_date(path, tmp_path):
    device.Database(copy := Path(shutil.copy(path, tmp_path)), write=True).close()
    assert version_of(copy) == len(STEPS)


@pytest.mark.parametrize("path", SERVERS, ids=name)
def test_a_servers_database_is_brought_up_to_date(path, tmp_path):
    cloud.Database(copy := Path(shutil.copy(path, tmp_path))).close()
    assert version_of(copy) == tables.VERSION


@pytest.mark.parametrize(
    "paths, latest",
    [
        (POLICIES, policy.FORMAT_VERSION),
        (CHECKPOINTS, folder.CHECKPOINT_VERSION),
        (sorted(STORED.rglob("settings.json")), plan.FORMAT_VERSION),
        (STORES, len(STEPS)),
        (SERVERS, tables.VERSION),
        (sorted(STORED.glob("flat/*")), flat.FORMAT_VERSION),
    ],
)
def test_a_new_version_gets_a_fixture(paths, latest):
    assert latest in map(version_of, paths)


def version_of(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())["version"]
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return json.loads(arrays["header"].tobytes())["version"]
    if path.suffix == ".db":
        is_server = path.name == "cloud.db"
        query = "SELECT version FROM pocketrl_format" if is_server else "PRAGMA user_version"
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            return connection.execute(query).fetchone()[0]
    return flat.SEAL.unpack_from(path.read_bytes())[1]
