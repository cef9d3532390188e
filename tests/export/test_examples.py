"""The examples that need no server, built as their first lines say."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from pocketrl import Policy
from pocketrl.export import export
from tests.browser import rendered
from tests.export.agreeing import SHIPPED, packed_observations
from tests.export.toolchains import (
    ARM_TOOLS,
    BOARD,
    EXAMPLES,
    ROOT,
    STRICT,
    build_for_m4,
    figures,
    needs,
    run,
    run_on_m4,
    write_notifier,
)


@needs(*ARM_TOOLS)
@pytest.mark.parametrize("is_int8", [False, True])
def test_a_cortex_m4_swings_up_the_pendulum(is_int8, tmp_path):
    policy = Policy.load(SHIPPED["pendulum"])
    seen = packed_observations(policy, np.random.default_rng(0), 1024) if is_int8 else None
    export(policy, tmp_path / "balance.h", int8=seen)
    program = build_for_m4(tmp_path, "-Os", *STRICT, BOARD / "pendulum.c", "-lm")
    found = figures(run_on_m4(program))
    assert found["held upright"] == found["episodes"] == 12
    assert found["mean return"] > -220  # with no torque, it is below -1,000


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "wasm", tmp_path_factory.mktemp("web") / "wasm")
    export(SHIPPED["pendulum"], folder / "balance.h")
    flags = "--target=wasm32-wasi", "-O2", "-nostdlib", "-Wl,--no-entry", *STRICT
    run("clang", *flags, "balance.c", "-lc", "-o", "balance.wasm", cwd=folder)
    return folder


@needs("clang", "wasm-ld", "/usr/include/wasm32-wasi", "node")
def test_node_swings_up_the_pendulum(web):
    found = figures(run("node", web / "run.mjs"))
    assert found["ended upright"] == found["episodes"] == 12


@needs("clang", "wasm-ld", "/usr/include/wasm32-wasi", "chromium")
def test_the_page_swings_up_the_pendulum(web, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=web)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        page = rendered(url, tmp_path, "--virtual-time-budget=15000")
        server.shutdown()
    assert '"status">Balancing, with a torque' in page


@needs("clang")
def test_the_swift_pages_bridge_compiles_and_has_every_name_that_the_page_uses(tmp_path):
    page = (ROOT / "docs/guides/swift.md").read_text("utf-8")
    bridge, swift = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("c", "swift"))
    write_notifier(tmp_path)
    (tmp_path / "bridge.h").write_text(bridge)
    run("clang", "-fsyntax-only", "-Wall", "-Werror", "-Wno-unused-function", tmp_path / "bridge.h")
    known = set(re.findall(r"\w+", bridge + (tmp_path / "notifier.h").read_text()))
    assert set(re.findall(r"\b(?:notifier|NOTIFIER|pocketrl)_\w+", swift)) <= known
