import itertools
import os

import pytest

import pocketrl


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("first"))


def pytest_sessionfinish(session):
    """CI has every program that a test needs, so there only a missing GPU excuses a skip."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skips = reporter.stats.get("skipped", []) if reporter else []
    if os.environ.get("POCKETRL_NO_SKIPS") and any("GPU" not in str(s.longrepr) for s in skips):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`pocketrl.train`, small enough for toy tasks, in a scratch folder and without its page."""
    monkeypatch.setattr("pocketrl.api.training.report_run", lambda *arguments: None)
    numbers = itertools.count()

    def run(world, algo="ppo", steps=4000, *, settings=None, **keywords):
        small = {"envs": 8, "hidden": 16, "checks": 1, "report_episodes": 40, "learning_rate": 0.01}
        small |= {
            "ppo": {"horizon": 16, "epochs": 4, "minibatches": 2},
            "a2c": {"horizon": 4},
            "dqn": {"horizon": 4, "updates": 8, "batch": 32, "warmup": 100, "target_every": 16},
            "sac": {"horizon": 2, "updates": 8, "batch": 32, "warmup": 100},
            "es": {"envs": 16, "learning_rate": 0.1, "noise": 0.3},
        }[algo]
        keywords.setdefault("out", tmp_path / f"run{next(numbers)}")
        settings = small | (settings or {})
        return pocketrl.train(world, algo, steps=steps, settings=settings, **keywords)

    return run
