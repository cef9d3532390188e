"""Compiled code is never stale, and a damaged or missing cache costs only time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pocketrl.compiled.fingerprint import UNTRACKED, fingerprint

HEAD = """
import enum, math, types, typing
import numba, numpy as np
from numba.extending import overload, register_jitable
from pocketrl.worlds import kernel
"""
# In each, `f` reaches a number that stands as $.
TRACKED = {
    "njit": "@numba.njit\ndef g(): return $\n@kernel\ndef f(): return g()",
    "what njit reads": "N = $\n@numba.njit\ndef g(): return N\n@kernel\ndef f(): return g()",
    "an enum": "class E(enum.IntEnum): A = $\n@kernel\ndef f(): return E.A + 0",
    "its member": "A = enum.Enum('E', {'A': $}).A\n@kernel\ndef f(): return A.value",
    "an inner function": "N = $\n@kernel\ndef f():\n def g(): return N\n return g()",
    "a module's module": "m = types.ModuleType('m'); m.n = types.ModuleType('n'); m.n.N = $\n"
    "@kernel\ndef f(): return m.n.N",
    "a default": "class P(typing.NamedTuple): a: int = $\n@kernel\ndef f(): return P().a",
    "a complex number": "N = $j\n@kernel\ndef f(): return N.imag",
    "bytes": "N = b'$'\n@kernel\ndef f(): return N[0]",
    "a library's function": "g = [0, math.sin, math.cos][$]\n@kernel\ndef f(): return g(1.0)",
    "a ufunc": "g = [0, np.sin, np.cos][$]\n@kernel\ndef f(): return g(1.0)",
}
OPAQUE = {
    "overload": "def g(): pass\noverload(g)(lambda: lambda: 1)\n@kernel\ndef f(): return g()",
    "register_jitable": "@register_jitable\ndef g(): return 1\n@kernel\ndef f(): return g()",
    "vectorize": "@numba.vectorize\ndef g(x): return x\n@kernel\ndef f(): return g(1)",
}
CALL = "\nfrom pocketrl.compiled.cache import jit\nprint(jit(f)(), len(jit(f).stats.cache_hits))"


def fingerprint_of(text):
    exec(HEAD + text, names := {"__name__": "mine"})
    return fingerprint(names["f"])


def run(folder, text, **variables):
    if not (folder / "mine.py").exists():  # Numba would notice a new date
        (folder / "mine.py").write_text(HEAD + text + CALL)
    variables = {**os.environ, "NUMBA_CACHE_DIR": str(folder / "cache"), **variables}
    done = subprocess.run([sys.executable, folder / "mine.py"], env=variables, capture_output=True)
    assert not done.stderr
    return done.stdout.decode().split()


@pytest.mark.parametrize("text", TRACKED.values(), ids=TRACKED)
def test_an_edit_changes_the_fingerprint(text):
    def edited(number):
        return fingerprint_of(text.replace("$", number))

    assert edited("1") == edited("1") != edited("2")


@pytest.mark.parametrize("text", OPAQUE.values(), ids=OPAQUE)
def test_code_that_cannot_be_seen_is_not_trusted(text):
    assert fingerprint_of(text).startswith(UNTRACKED)


def test_it_still_runs_and_leaves_nothing_in_the_cache(tmp_path):
    assert run(tmp_path, OPAQUE["overload"]) == ["1", "0"] and not list(tmp_path.rglob("*.nb?"))


@pytest.mark.parametrize("suffix, size", [("nbi", 0), ("nbi", 40), ("nbc", 0), ("nbc", 900)])
def test_a_file_that_was_cut_short_is_rebuilt(tmp_path, suffix, size):
    text = "@kernel\ndef f(): return 7"
    run(tmp_path, text)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, size)
    assert [run(tmp_path, text), run(tmp_path, text)] == [["7", "0"], ["7", "1"]]


def test_with_no_folder_to_write_to_it_runs_without_a_cache(tmp_path):
    for name in ("cache", "__pycache__"):
        (tmp_path / name).touch()  # which stops even the superuser
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "cache"))
    assert run(tmp_path, "@kernel\ndef f(): return 7", **homes) == ["7", "0"]


def test_a_damaged_entry_of_jaxs_is_replaced_without_a_word(tmp_path):
    program = (
        "import jax; from pocketrl.training.engines.jax.setup import enable_cache, mending_cache\n"
        "enable_cache()\n"
        "with mending_cache(): print(jax.jit(lambda x: x + 1)(6))"
    )
    variables = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    def run_jax():
        done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
        assert (done.stdout.strip(), done.stderr) == (b"7", b"")

    run_jax()
    (entry,) = Path(tmp_path).glob("*-cache")
    os.truncate(entry, 20)
    run_jax()
    assert entry.stat().st_size > 20


def test_a_warm_run_of_a_dense_network_loads_no_jax(tmp_path):
    program = (
        "import sys, pocketrl\n"
        "for algo in ('ppo', 'dqn', 'es'): pocketrl.train('CartPole-v1', algo, steps=2100)\n"
        "print('jax' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b"False"
    )


# `total` is too long to be inlined. Each record is the first that its own process meets.
TWO_RECORDS = f"""
import os, sys
from pocketrl.compiled.cache import jit
@kernel
def total(record): return {" + ".join(f"math.tanh(record.x * {k})" for k in range(50, 150))}
@kernel
def a(rows): return total(rows[0]) + total(rows[1])
@kernel
def b(rows): return total(rows[0]) + total(rows[1])
ROWS = {{
    "a": np.array([(1, -1)] * 2, [("x", "f8"), ("y", "f8")]),
    "b": np.array([(-1, 1)] * 2, [("y", "f8"), ("x", "f8")]),
}}
for name in os.environ["NAMES"]:
    compiled = jit(globals()[name])
    print(compiled(ROWS[name]), len(compiled.stats.cache_hits))
sys.exit()
"""


def test_kernels_that_other_processes_compiled_never_run_each_others_code(tmp_path):
    """Otherwise `b` calls the `total` that was compiled for `a`, reads y for x, and gives -200."""
    for name in "ab":
        assert run(tmp_path, TWO_RECORDS, NAMES=name) == ["200.0", "0"]
    assert run(tmp_path, TWO_RECORDS, NAMES="ab") == ["200.0", "1", "200.0", "1"]
