"""Install the last commit as users do, in new environments, and run a job in each.

python -m benchmarks cli.install [CHECK...] [--newest PYTHON] [--write]

Every path has spaces and accents. This needs git, uv and a package index. As root, the read-only
check runs as `nobody`, who must be able to read the newest Python.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks import harness
from benchmarks.cli._pages import write_rows

SCRIPTS = "Scripts" if os.name == "nt" else "bin"
EXTRAS = ("cloud", "cluster", "export", "play", "tensorboard")
PLATFORMS = ("x86_64-pc-windows-msvc", "aarch64-apple-darwin", "aarch64-manylinux_2_28")
DEVICE_EXAMPLE = """
import runpy
example = runpy.run_path("notification_manager.py")
example["agent"].push(battery=80, locked=False)
for _ in range(20):
    example["tick"](example["opened"])
assert example["agent"].train(force=True).backlog == 0
"""
DECISIONS = """
from pocketrl.device import Agent, Range, Sensor
size = [Sensor("size", low=0, high=1)]
for kind in ({"actions": Range("heat", 0, 1)}, {"items": [Sensor("topic", low=0, high=1)]}):
    with Agent(*kind, sensors=size, **kind, store=":memory:") as agent:
        offer = {"items": {"a": {"topic": 0}, "b": {"topic": 1}}} if "items" in kind else {}
        for k in range(40):
            agent.reward(agent.decide(size=k / 40, **offer), k % 2)
        assert agent.train(force=True).learned
"""
HEADER = "Installed", "Check", "Python", "Result"
# The example's own thermometer and switch are a Raspberry Pi's.
FAN_EXAMPLE = """
import runpy, sys
from unittest import mock
sys.argv = ["pi_fan.py", "--once"]
with mock.patch("pathlib.Path.read_text", lambda *_: "70000"), mock.patch("subprocess.run"):
    runpy.run_path("pi_fan.py")
"""


def run(*words, **options):
    """Return what a command prints."""
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
    )
    assert done.returncode == 0, f"{' '.join(map(str, words))}\n{done.stdout[-2000:]}"
    return done.stdout


class Install:
    """A new environment, and a home folder in which to use it."""

    def __init__(self, folder, python, *requirements, pip=False, caches=None):
        self.venv, self.home = folder / "vénv", folder / "home of Zoë"
        self.python, self.pocketrl = (self.venv / SCRIPTS / name for name in ("python", "pocketrl"))
        run(python, "-m", "venv", self.venv, *([] if pip else ["--without-pip"]))
        if pip:
            run(self.python, "-m", "pip", "install", "--no-compile", *requirements)
        else:
            run("uv", "pip", "install", "--python", self.python, *requirements)
        shutil.copytree(harness.ROOT / "examples", self.home)
        ours = ("XDG_", "POCKETRL_", "PYTHON", "NUMBA_", "JAX_", "MPL")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        homes = dict.fromkeys(("HOME", "USERPROFILE"), str(self.home))
        self.options = {"cwd": self.home, "env": {**env, **homes, "PYTHONUTF8": "1"}}
        if caches:
            self.options["env"] |= {"NUMBA_CACHE_DIR": caches, "PYTHONPYCACHEPREFIX": caches}

    def __call__(self, line, *more):
        return run(self.pocketrl, *line.split(), *more, **self.options)

    def code(self, program, *arguments):
        return run(self.python, "-c", program, *arguments, **self.options)

    @contextmanager
    def background(self, line):
        """Keep a server running, and yield its address."""
        with subprocess.Popen(
            [self.pocketrl, *line.split()],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **self.options,
        ) as process:
            try:
                first = process.stdout.readline()
                found = re.search(r"\w+://127\.0\.0\.1:\d+", first)
                assert found, first
                yield found[0]
            finally:
                process.terminate()

    def make_read_only(self):
        for folder, _, _ in os.walk(self.venv):
            Path(folder).chmod(0o555)
        if os.name == "posix" and os.getuid() == 0:  # root ignores modes
            shutil.chown(self.home, "nobody")
            self.options["user"] = "nobody"


def use_shipped_files(install):
    """These need a pretrained policy, the tuned settings and the C runtime's source."""
    assert "int8" in install("export pendulum balance.h --int8")


def use_engines(install):
    """One run in compiled code, and one in JAX."""
    short = "--steps 2000 --set report_episodes=2"
    install(f"train CartPole-v1 {short} --out", "première run")
    assert "random" in install("eval CartPole-v1 --episodes 2 random", "première run")
    install(f"train CartPole-v1 {short} --set memory=8")


def use_dew_and_sac(install):
    install("train dew-25 --steps 20000 --set report_episodes=2 --out dew")
    assert "planned" in install("eval dew-25 dew greedy planned --episodes 2")
    install("train Pendulum-v1 --steps 1200 --set envs=1")


def small_policy(install):
    install.code(
        "from pocketrl.device import Agent, sensors\n"
        "Agent('a', sensors=[sensors.hour], actions=['x', 'y']).policy().save('small.npz')"
    )
    return "small.npz"


def use_cloud(install):
    install("fleet create walkers --mode shared")
    with install.background("serve --port 0") as url:
        token = install("fleet token walkers robot").strip()
        walk = run(install.python, "carl_maze.py", url, token, **install.options)
        password = install("fleet viewer me").strip()
        request = Request(url, headers={"Authorization": f"Bearer {password}"})
        assert b"walkers" in build_opener(ProxyHandler({})).open(request).read()
    assert "Episode 10" in walk
    install("fleet hold walkers")
    install("fleet release walkers 1")


def use_cluster(install):
    line = "dew run dew-photos.csv --out jobs --cores 1 -- git --version"
    assert "8 succeeded" in install(line)
    sweep = 'worlds = ["CartPole-v1"]\nsteps = 2000\n[search]\ntrials = 1\nepochs = [1, 2]'
    (install.home / "sweep.toml").write_text(sweep, "utf-8")
    install("sweep sweep.toml --cores 1")


def use_export(install):
    for file in ["a.onnx"] + ["a.mlmodel"] * (os.name != "nt"):
        assert f"Wrote {file}" in install("export", small_policy(install), file)


def use_play(install):
    install.options["env"]["SDL_VIDEODRIVER"] = "dummy"
    install.code(
        "import pygame, sys; from pocketrl.cli import main\n"
        "turns = iter([[]] * 3)\n"
        "pygame.event.get = lambda: next(turns, [pygame.event.Event(pygame.QUIT)])\n"
        "main()",
        *("play", "CartPole-v1", "--policy", "random"),
    )


def use_tensorboard(install):
    install("train CartPole-v1 --steps 2000 --set tensorboard=true --out board")
    assert list((install.home / "board/tensorboard").iterdir())


def use_device(install):
    install.code(DEVICE_EXAMPLE)
    assert install.code(FAN_EXAMPLE).strip() == "on"
    assert re.search(r"decisions +20", install("agent status notification-manager"))
    install("agent export notification-manager decisions.csv")
    install("agent sensors")
    install.code(DECISIONS)
    rows = (f"{k % 7},{k % 2},{k % 3}" for k in range(40))
    (install.home / "log.csv").write_text("\n".join(["x,action,reward", *rows]), "utf-8")
    install("train log.csv --out learned")
    assert "as logged" in install("eval log.csv learned")


class Checks:
    """Each `check_` method yields a label, and a Python with a function that must not fail."""

    def __init__(self, scratch, newest):
        self.scratch, self.newest, self.clone = scratch, newest, scratch / "le clône"
        run("git", "clone", "--quiet", harness.ROOT, self.clone)
        for project in (".", "packaging/device"):  # each wheel is built from its sdist
            run("uv", "build", "--out-dir", scratch, self.clone / project)
        self.wheel = next(scratch.glob("pocketrl-*.whl"))
        self.git = f"git+{self.clone.as_uri()}"

    @contextmanager
    def installed(self, python, *requirements, name="first", **options):
        """Each environment takes the last one's path, so it finds what that one has compiled."""
        (folder := self.scratch / name).mkdir(0o755)
        options.setdefault("caches", str(self.scratch / "caches"))
        try:
            yield Install(folder, python, *requirements, **options)
        finally:
            for inner, _, _ in os.walk(folder):
                Path(inner).chmod(0o755)
            shutil.rmtree(folder)

    def job(self, jobs, python, *requirements, **options):
        def check():
            with self.installed(python, *requirements, **options) as install:
                for each in jobs:
                    each(install)

        return python, check

    def check_main(self):
        yield "A git URL", self.job([use_shipped_files], self.newest, self.git)

    def check_pip(self):
        yield "A wheel, by pip", self.job([use_shipped_files], sys.executable, self.wheel, pip=True)

    def check_read_only(self):
        def cached(install):
            assert not list(install.venv.rglob("*.nbi")), "the install folder was written to"
            assert list(install.home.rglob("*.nbi")), "no kernel was cached"
            assert list(install.home.rglob("jit_*")), "no update was cached"

        jobs = [Install.make_read_only, use_engines, cached]
        yield "A read-only wheel", self.job(jobs, self.newest, self.wheel, caches=None)

    def check_device(self):
        wheel, sdist = (next(self.scratch.glob(f"pocketrl_device-*{e}")) for e in (".whl", ".gz"))
        url = f"{self.git}#subdirectory=packaging/device"
        yield "A wheel of `pocketrl-device`", self.job([use_device], self.newest, wheel)
        yield "An sdist of `pocketrl-device`", self.job([use_device], sys.executable, sdist)
        yield "A git URL of `pocketrl-device`", self.job([use_device], sys.executable, url)
        lowest = "--resolution=lowest-direct", f"{self.clone / 'packaging/device'}[cluster]"
        yield (
            "The lower bounds of `pocketrl-device`",
            self.job([self.work], sys.executable, *lowest),
        )

    def work(self, device):
        use_device(device)
        with self.installed(sys.executable, f"{self.wheel}[cluster]", name="second") as laptop:
            laptop("dew certs", certs := laptop.home / "certs")
            for each in (laptop, device):
                each.options["env"]["POCKETRL_TLS"] = str(certs)
            with (
                laptop.background("dew scheduler 127.0.0.1:0") as address,
                device.background(f"dew worker {address} --cores 1"),
            ):
                line = f"dew run dew-photos.csv --out jobs --cluster {address} -- git --version"
                assert "8 succeeded" in laptop(line)

    def check_extras(self):
        for extra in EXTRAS:
            use = globals()[f"use_{extra}"]
            yield f"`{extra}` alone", self.job([use], self.newest, f"{self.wheel}[{extra}]")

    def check_lowest(self):
        jobs = [use_shipped_files, use_engines, use_dew_and_sac]
        jobs += [globals()[f"use_{extra}"] for extra in EXTRAS]
        lowest = "--resolution=lowest-direct", f"{self.clone}[{','.join(EXTRAS)}]"
        yield "Every lower bound", self.job(jobs, sys.executable, *lowest)

    def check_platforms(self):
        resolve = ["uv", "pip", "compile", "--only-binary=:all:", "--no-binary=coremltools"]
        resolve += [self.clone / "pyproject.toml", *(f"--extra={extra}" for extra in EXTRAS)]
        targets = [(f"`{each}`", sys.executable, "--python-platform", each) for each in PLATFORMS]
        for label, python, *more in [*targets, ("`dev`", self.newest, "--extra=dev")]:
            yield label, (python, partial(run, *resolve, "--python", python, *more))


def main():
    names = [name.removeprefix("check_") for name in vars(Checks) if name.startswith("check_")]
    parser = harness.parser(__doc__)
    parser.add_argument("checks", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--newest", default=sys.executable, help="The newest Python to try.")
    parser.add_argument("--write", action="store_true", help="update the page of results")
    arguments = parser.parse_args()
    table, rows = harness.Table(*HEADER), []
    with tempfile.TemporaryDirectory(prefix="pocketrl café ") as scratch:
        Path(scratch).chmod(0o755)
        checks = Checks(Path(scratch), arguments.newest)
        planned = [(name, *each) for name in names for each in getattr(checks, f"check_{name}")()]
        for name, label, (python, check) in planned:
            if name in arguments.checks:
                rows.append([label, f"`{name}`", run(python, "-V").split()[1], outcome(check)])
                table.row(*rows[-1])
    if arguments.write:
        write_rows("install", HEADER, rows, [label for _, label, _ in planned])
    sys.exit(any(row[-1] != "Passed" for row in rows))


def outcome(check):
    try:
        check()
    except (AssertionError, OSError) as error:
        print(error, file=sys.stderr)
        return "Failed"
    return "Passed"


if __name__ == "__main__":
    main()
