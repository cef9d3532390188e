import json
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError, wait

import numpy as np
import psutil
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.cluster import DewExecutor, NoWorkers, WorkersLost
from pocketrl.cluster.certificates import make_certificates
from pocketrl.cluster.commands import STDOUT, run_command
from pocketrl.cluster.tasks import REPORT_FILE
from pocketrl.cluster.worker import ONE_THREAD
from tests.cluster.helpers import POCKETRL, WORKER, ended, free_address, running, until


@pytest.fixture(scope="module")
def local():
    with DewExecutor(cores=2) as executor:
        executor.wait_for_cores(2)
        yield executor


@pytest.fixture
def tls(tmp_path):
    make_certificates(tmp_path / "tls")
    return tmp_path / "tls"


def test_results_and_arguments_keep_their_types(local):
    assert list(local.map(pow, range(200), [2] * 200)) == [k * k for k in range(200)]
    value = {(1, 2): [len, (len, "ab")], "key": None}  # Dask would take such a tuple for a task
    assert local.submit(lambda fn, cost: (fn, cost), value, cost=3).result() == (value, 3)
    array = local.submit(lambda a: np.add(a, 1, out=a), np.zeros(100_000)).result()
    array += 1
    assert (array == 2).all()


def test_a_job_that_raises_is_reported_and_not_retried(local, tmp_path):
    def fail():
        with (tmp_path / "runs").open("a") as file:
            file.write("x")
        raise OSError("no such photo")

    with pytest.raises(OSError, match="no such photo") as caught:
        local.submit(fail).result()
    assert "in fail" in caught.value.__notes__[0]
    assert (tmp_path / "runs").read_text() == "x"
    assert isinstance(local.submit(sys.exit, 3).exception(), SystemExit)


def test_what_cannot_travel_fails_only_its_own_job(local):
    class Homesick:
        def __reduce__(self):
            return __import__, ("a_module_that_no_worker_has",)

    assert isinstance(local.submit(id, Homesick()).exception(), ModuleNotFoundError)
    assert isinstance(local.submit(lambda: Homesick()).exception(), ModuleNotFoundError)
    assert isinstance(local.submit(threading.Lock).exception(), TypeError)
    assert local.submit(abs, -1).result() == 1


def test_a_job_that_kills_workers_fails_after_three_tries_and_alone(local, tmp_path):
    def job(number):
        if number == 5:
            with (tmp_path / "tries").open("a") as file:
                file.write("x")
            os._exit(1)
        return number

    futures = [local.submit(job, number) for number in range(30)]
    assert isinstance(futures.pop(5).exception(), WorkersLost)
    assert [future.result() for future in futures] == [k for k in range(30) if k != 5]
    assert (tmp_path / "tries").read_text() == "xxx"


def test_jobs_draw_their_own_random_numbers(local):
    def draw_and_seed():
        drawn = np.random.rand()
        np.random.seed(0)
        return drawn

    for draw in (lambda: np.random.rand(), draw_and_seed, np.random.rand, random.random):
        assert len({future.result() for future in [local.submit(draw) for _ in range(16)]}) == 16


def test_a_command_gets_the_users_variables_and_none_of_ours(local):
    program = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    seen = json.loads(local.submit(run_command, program, {}, None).result().files[STDOUT].data)
    for name in (*ONE_THREAD, "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "TMPDIR", REPORT_FILE):
        assert seen.get(name) == os.environ.get(name), name
    assert local.submit(os.getenv, "PYTHONPATH").result() == os.getenv("PYTHONPATH")


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_a_command_that_signals_its_group_runs_once_and_spares_its_worker(local, tmp_path):
    script = 'trap "kill 0" EXIT; echo x >> "$0"; echo done'
    words = ["sh", "-c", script, str(tmp_path / "runs")]
    assert local.submit(run_command, words, {}, None).result().files[STDOUT].data == b"done\n"
    assert (tmp_path / "runs").read_text() == "x\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_a_lost_workers_command_ends_with_it(local, tmp_path):
    script = 'test -e "$0" && exit; echo $$ > "$0"; kill -9 $PPID; exec sleep 99'
    words = ["sh", "-c", script, str(tmp_path / "pid")]
    assert local.submit(run_command, words, {}, None).result().exit_code == 0
    until(lambda: ended(int((tmp_path / "pid").read_text())), 20)


@pytest.mark.parametrize("objective", ["turnaround", "makespan"])
def test_jobs_sent_behind_one_that_hangs_run_elsewhere_and_once(objective, tmp_path, monkeypatch):
    def job(number):
        with (tmp_path / "runs").open("a") as file:
            print(number, file=file)
        while number == 0 and not (tmp_path / "go").exists():
            time.sleep(0.02)

    monkeypatch.setattr("pocketrl.cluster.planner.EARLY", 1e6)  # so that jobs are sent ahead
    with DewExecutor(cores=2, objective=objective) as executor:
        executor.wait_for_cores(2)
        wait([executor.submit(job, number) for number in range(1, 20)])
        hanging, *others = (executor.submit(job, number) for number in (0, *range(20, 80)))
        assert not wait(others, 60).not_done and not hanging.done()
        (tmp_path / "go").touch()
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(80))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": "makspan"}, "Did you mean"),
        ({"objective": "makespan", "policy": "rr"}, "leave"),
    ],
)
def test_an_objective_that_cannot_be_met_is_refused(options, cause):
    with pytest.raises(PocketError, match=cause):
        DewExecutor(**options)


def test_a_cancelled_job_never_runs(local, tmp_path):
    def job(number):
        time.sleep(0.05)
        (tmp_path / str(number)).touch()

    futures = [local.submit(job, number) for number in range(20)]
    assert futures[-1].cancel()
    assert not wait(futures, 60).not_done
    assert {int(path.name) for path in tmp_path.iterdir()} == set(range(19))


def test_a_saved_run_is_a_scenario_with_its_jobs_and_cores(local, tmp_path):
    wait([local.submit_sized(k, time.sleep, k / 100) for k in range(5)])
    assert local.save_scenario(tmp_path / "run.toml") > 0
    (score,) = pocketrl.evaluate(tmp_path / "run.toml", "greedy", episodes=1)
    assert score["completed"] == len((tmp_path / "run.jobs.csv").read_text().splitlines()) - 1
    assert len(score.trace["devices"]["device"]) == 2
    with pytest.raises(PocketError, match="exists"):
        local.save_scenario(tmp_path / "run.toml")


def test_a_local_cluster_uses_tls_and_stays_on_loopback(local):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    ports = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]
    assert len(ports) >= 5 and {port.ip for port in ports} == {"127.0.0.1"}
    assert local.address.startswith("tls://")


def test_with_no_worker_jobs_fail_after_the_wait():
    executor = DewExecutor(listen="127.0.0.1:0", wait=0.2, policy="first-free")
    with executor, pytest.raises(NoWorkers, match=r"0\.2 s"):
        executor.submit(abs, 1).result(30)
    with pytest.raises(RuntimeError, match="shut down"):
        executor.submit(abs, 1)


def test_an_exception_in_the_block_stops_the_commands(tmp_path):
    script = f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    script += "; time.sleep(99)"
    with pytest.raises(KeyError), DewExecutor(cores=1, policy="first-free") as executor:
        future = executor.submit(run_command, [sys.executable, "-c", script], {}, None)
        until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        raise KeyError
    assert isinstance(future.exception(), CancelledError)
    until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), 20)


def test_a_device_rests_when_flat_and_joins_the_next_coordinator(tls, tmp_path):
    address, battery = free_address(), tmp_path / "battery"
    battery.write_text("50")
    with running([sys.executable, "-c", WORKER, address, tls, battery]):
        with DewExecutor(listen=address, tls=tls, wait=1) as executor:
            executor.wait_for_cores(1)
            assert executor.submit(abs, -1).result() == 1
            battery.write_text("19")
            until(lambda: executor.submit(abs, -1).exception())
            with pytest.raises(NoWorkers, match="phone rests because its battery is low"):
                executor.submit(abs, -2).result()
        battery.write_text("50")
        with DewExecutor(listen=address, tls=tls) as executor:
            assert executor.submit(abs, -3).result() == 3


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_silent_workers_job_runs_elsewhere_and_a_lost_scheduler_is_an_error(tls, tmp_path):
    def freeze_once():
        if not (mark := tmp_path / "frozen").exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        return os.getpid()

    address = free_address()
    with (
        running([*POCKETRL, "dew", "scheduler", address, "--tls", tls]) as scheduler,
        running([*POCKETRL, "dew", "worker", address, "--tls", tls, "--cores", 2, "--reserve", 0]),
        DewExecutor(address, tls=tls, silence=2, tries=20) as executor,
    ):
        try:
            winner = executor.submit(freeze_once).result(60)
        finally:
            os.kill(frozen := int((tmp_path / "frozen").read_text()), signal.SIGKILL)
        assert winner != frozen

        make_certificates(tmp_path / "stranger")
        with pytest.raises(PocketError, match="certificates are not ours"):
            DewExecutor(address, tls=tmp_path / "stranger")

        future = executor.submit(time.sleep, 3)
        until(future.running)
        scheduler.kill()
        assert isinstance(future.exception(60), NoWorkers)
