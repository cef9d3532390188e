"""Install the last commit as users do, in new environments, and run a job in each.

python -m benchmarks cli.install [CHECK...] [--newest PYTHON]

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
from pathlib import Path

from benchmarks import harness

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

    def __init__(self, folder, python, *requirements, pip=False):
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


def main_job(install):
    install("train dew-25 --steps 20000 --set report_episodes=2 --out", "première run")
    assert "greedy" in install("eval dew-25 --episodes 2 greedy", "première run")
    install("train CartPole-v1 --steps 2000 --set report_episodes=2")
    assert "random" in install("eval CartPole-v1 runs/CartPole-v1 random --episodes 2")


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
    assert "Episode 10" in walk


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


class Checks:
    """Each `check_` method yields a label and a function that must not fail."""

    def __init__(self, scratch, newest):
        self.scratch, self.newest, self.clone = scratch, newest, scratch / "le clône"
        run("git", "clone", "--quiet", harness.ROOT, self.clone)
        for project in (".", "packaging/device"):  # each wheel is built from its sdist
            run("uv", "build", "--out-dir", scratch, self.clone / project)
        self.wheel = next(scratch.glob("pocketrl-*.whl"))
        self.git = f"git+{self.clone.as_uri()}"

    @contextmanager
    def installed(self, python, *requirements, **options):
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            Path(folder).chmod(0o755)
            yield Install(Path(folder), python, *requirements, **options)

    def job(self, jobs, python, *requirements, **options):
        def check():
            with self.installed(python, *requirements, **options) as install:
                for each in jobs:
                    each(install)

        return check

    def check_main(self):
        yield "git URL, this Python", self.job([main_job], sys.executable, self.git)
        yield "git URL, newest Python", self.job([main_job], self.newest, self.git)

    def check_pip(self):
        yield "wheel, this Python", self.job([main_job], sys.executable, self.wheel, pip=True)

    def check_read_only(self):
        def cached(install):
            assert not list(install.venv.rglob("*.nbi")), "the install folder was written to"
            assert list(install.home.rglob("*.nbi")), "no world was cached"
            assert list(install.home.rglob("jit_*")), "no update was cached"

        jobs = [Install.make_read_only, main_job, cached]
        yield "wheel, newest Python", self.job(jobs, self.newest, self.wheel)

    def check_device(self):
        wheel, sdist = (next(self.scratch.glob(f"pocketrl_device-*{e}")) for e in (".whl", ".gz"))
        url = f"{self.git}#subdirectory=packaging/device"
        yield "wheel", self.job([use_device], self.newest, wheel)
        yield "sdist", self.job([use_device], sys.executable, sdist)
        yield "git URL", self.job([use_device], sys.executable, url)
        lowest = "--resolution=lowest-direct", f"{self.clone / 'packaging/device'}[cluster]"
        yield "lower bounds, as a worker", self.job([self.work], sys.executable, *lowest)

    def work(self, device):
        use_device(device)
        with self.installed(sys.executable, f"{self.wheel}[cluster]") as laptop:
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
            yield (
                extra,
                self.job([globals()[f"use_{extra}"]], self.newest, f"{self.wheel}[{extra}]"),
            )

    def check_lowest(self):
        jobs = [main_job, *(globals()[f"use_{extra}"] for extra in EXTRAS)]
        everything = f"{self.clone}[{','.join(EXTRAS)}]"
        yield "bounds", self.job(jobs, sys.executable, "--resolution=lowest-direct", everything)

    def check_platforms(self):
        resolve = ["uv", "pip", "compile", "--only-binary=:all:", "--no-binary=coremltools"]
        resolve += [self.clone / "pyproject.toml", *(f"--extra={extra}" for extra in EXTRAS)]
        for platform in PLATFORMS:
            yield platform, lambda platform=platform: run(*resolve, "--python-platform", platform)
        yield "dev, newest Python", lambda: run(*resolve, "--extra=dev", "--python", self.newest)


def main():
    names = [name.removeprefix("check_") for name in vars(Checks) if name.startswith("check_")]
    parser = harness.parser(__doc__)
    parser.add_argument("checks", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--newest", default=sys.executable, help="The newest Python to try.")
    arguments = parser.parse_args()
    print(f"This is Python {sys.version.split()[0]}; the newest is", run(arguments.newest, "-V"))
    table, failed = harness.Table("Check".ljust(9), "Install".ljust(25), "Result"), False
    with tempfile.TemporaryDirectory(prefix="pocketrl café ") as scratch:
        Path(scratch).chmod(0o755)
        checks = Checks(Path(scratch), arguments.newest)
        for name in arguments.checks:
            for label, check in getattr(checks, f"check_{name}")():
                try:
                    check()
                    table.row(name, label, "ok")
                except AssertionError as error:
                    table.row(name, label, "FAILED")
                    print(error, file=sys.stderr)
                    failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
