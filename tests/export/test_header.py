"""The exported header, as users compile it, and the command that writes it."""

import re

import numpy as np
import pytest
from typer.testing import CliRunner

from pocketrl import PocketError, Policy
from pocketrl.cli import app
from pocketrl.export import export
from pocketrl.export.c.files import program_of
from pocketrl.export.c.header import Footprint
from pocketrl.policy import Actions, Field, Inputs, Interface, Network
from pocketrl.policy.layers import Dense
from tests.export.agreeing import SHIPPED, packed_observations, random_policy
from tests.export.fuzzing import fuzz
from tests.export.toolchains import (
    ARM_TOOLS,
    ROOT,
    STRICT,
    build_for_m4,
    figures,
    measured_footprint,
    needs,
    run,
    run_on_m4,
)

FORMS = ["stacked", "continuous", "memory", "priced", "origin", "channels first", "nearest table"]
IN_INT8 = ["dense", "dueling", "wide", "per-device dueling", "memory on stacked pixels"]


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """A program with headers of every form, which returns how many fail their self-tests."""
    folder, names = tmp_path_factory.mktemp("headers"), []
    for kind in (*FORMS, *IN_INT8):
        policy, name = random_policy(kind), kind.replace("-", " ").replace(" ", "_")
        seen = packed_observations(policy, np.random.default_rng(0), 32)
        export(policy, folder / f"{name}.h", int8=seen if kind in IN_INT8 else None)
        names.append(name)
    lines = [f'#include "{name}.h"\nstatic {name}_state {name};' for name in names]
    failures = " + ".join(f"!!{name}_self_test(&{name})" for name in names)
    (folder / "all.c").write_text("\n".join([*lines, f"int main(void) {{ return {failures}; }}\n"]))
    (folder / "other.c").write_text('#include "stacked.h"\n#include "stacked.h"\nint other;\n')
    return folder


def compiled(folder, text, *flags):
    (folder / "main.c").write_text(f"#include <stdio.h>\n{text}\n", "utf-8")
    run("gcc", "-std=c99", *STRICT, *flags, folder / "main.c", "-o", folder / "main")
    return run(folder / "main")


def dense_policy(fields, names):
    interface, layers = Interface(Inputs(fields), Actions(names=names)), (Dense(len(names)),)
    return Policy(
        interface, layers, Network(interface.inputs, layers).init(np.random.default_rng(0))
    )


def command(*words):
    result = CliRunner().invoke(app, ["export", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(
            "gcc -std=c99 -O2 -Wconversion -Wshadow -Wdouble-promotion", marks=needs("gcc")
        ),
        pytest.param("clang -std=c99 -Wconversion -Wshadow -Wfloat-equal", marks=needs("clang")),
        pytest.param("g++ -std=c++11 -x c++", marks=needs("g++")),
    ],
)
def test_several_headers_compile_cleanly_together_and_pass_their_self_tests(headers, compiler):
    program = headers / compiler.split()[0]
    run(*compiler.split(), *STRICT, headers / "all.c", headers / "other.c", "-o", program)
    run(program)


@needs(*ARM_TOOLS)
@pytest.mark.parametrize("flags", ["-O0", "-O2"])
def test_the_self_tests_pass_on_a_cortex_m4(headers, flags):
    run_on_m4(build_for_m4(headers, flags, "-std=c99", *STRICT, headers / "all.c"))


@needs(*ARM_TOOLS)
def test_the_runtime_is_as_small_as_the_command_says(tmp_path):
    program = program_of(Policy.load(SHIPPED["onion"]))  # 48 x 64 x 64 x 6
    found, said = measured_footprint(program, tmp_path, "-Os"), Footprint.of(program)
    assert (found.policy, found.state) == (said.policy, said.state)
    assert found.code <= said.code <= 4096
    assert found.stack <= said.stack and said.state + said.stack <= 1024


@needs("gcc")
def test_damaged_policies_replies_and_buffers_under_the_sanitizers(tmp_path):
    counts = fuzz(tmp_path, 600)
    assert counts["refused"] > 10_000 and counts["passed"] > 1000


@needs("gcc")
def test_a_self_test_notices_wrong_arithmetic(tmp_path):
    export(random_policy("dense"), tmp_path / "p.h")
    text = (tmp_path / "p.h").read_text().replace("0.693147181f", "0.69f")
    main = "int main(void) { p_state s; return puts(pocketrl_explain(p_self_test(&s))) < 0; }"
    assert "does not compute" in compiled(tmp_path, text + main)


@needs("gcc")
def test_a_running_program_takes_a_new_policy_and_keeps_it_through_a_bad_one(tmp_path):
    fields, names = (Field("x"),), ("left", "right")
    old, new = dense_policy(fields, names), dense_policy(fields, names)
    old.weights[0]["b"][0] = new.weights[0]["b"][1] = 1
    export(old, tmp_path / "p.h"), export(new, tmp_path / "new.bin")
    main = """
        #include "p.h"
        static pocketrl_u32 bytes[99], junk[99];
        static void show(const void *policy) {
            p_state state;
            float x = 0, action = -1;
            p_reset(&state);
            p_act_by(policy, &state, &x, NULL, &action);
            puts(p_action_name((long)action));
        }
        int main(void) {
            const void *policy = p_policy();
            size_t size = fread(bytes, 1, sizeof bytes, fopen(FILE_NAME, "rb"));
            show(policy);
            if (!p_load(&policy, bytes, size)) show(policy);
            if (p_load(&policy, junk, size)) show(policy);
            return 0;
        }"""
    printed = compiled(tmp_path, main, f'-DFILE_NAME="{tmp_path / "new.bin"}"')
    assert printed.split() == ["left", "right", "right"]


@needs("gcc")
def test_the_first_stored_flat_policy_still_acts(tmp_path):
    export(Policy.load(ROOT / "tests/stored/v1/run/policy.npz"), tmp_path / "p.h")
    main = """
        #include "p.h"
        static pocketrl_u32 bytes[9999];
        int main(void) {
            const float x[] = {0.01f, -0.2f, 0.03f, 0.4f};
            const void *policy = NULL;
            p_state state;
            float action;
            size_t size = fread(bytes, 1, sizeof bytes, fopen(FILE_NAME, "rb"));
            if (p_load(&policy, bytes, size)) return 1;
            p_reset(&state);
            p_act_by(policy, &state, x, NULL, &action);
            printf("stored %f\\n", p_outputs(&state)[0]);
            p_act(&state, x, NULL, &action);
            return printf("fresh %f\\n", p_outputs(&state)[0]) < 0;
        }"""
    for file, tolerance in (("float.bin", 1e-5), ("int8.bin", 0.02)):
        stored = f'-DFILE_NAME="{ROOT / "tests/stored/flat" / file}"'
        found = figures(compiled(tmp_path, main, stored))
        assert found["stored"] == pytest.approx(found["fresh"], abs=tolerance)


@needs("gcc")
def test_readings_with_an_origin_are_doubles(tmp_path):
    policy = random_policy("origin")
    export(policy, tmp_path / "p.h")
    main = """
        #include "p.h"
        int main(void) {
            const double x[] = {1700000031.5, -400000007, 2};
            p_state state;
            float action;
            p_reset(&state);
            p_act(&state, x, NULL, &action);
            return printf("%f", p_outputs(&state)[0]) < 0;
        }"""
    expected = policy.network(np, policy.weights, np.array([[31.5, -7, 2]], "f4"))[0, 0]
    assert float(compiled(tmp_path, main)) == pytest.approx(expected, abs=1e-5)


@needs("gcc")
def test_names_stay_text(tmp_path):
    names = ('*/ #error "', "??/", "größer\\", "a b", "a-b", "-1", "1", "%s{{ p }}")
    fields = tuple(Field(name + "\n") for name in names)
    policy = dense_policy(fields, names)
    policy.interface = Interface(policy.interface.inputs, policy.interface.actions, "*/ #error")
    export(policy, tmp_path / "My Fan-2.h")
    main = """
        #include "My Fan-2.h"
        int main(void) {
            int k;
            for (k = 0; my_fan_2_action_name(k); k++) puts(my_fan_2_action_name(k));
            return MY_FAN_2_ACTION_A_B != 3 || MY_FAN_2_ACTION_MINUS_1 != 5 || MY_FAN_2_IN_ERROR;
        }"""
    assert tuple(compiled(tmp_path, main).splitlines()) == names


@pytest.mark.parametrize("name", ["2fast.h", "pocketrl.h", "string.h", "平衡.h"])
def test_a_name_that_is_no_prefix_is_refused(name, tmp_path):
    with pytest.raises(PocketError, match="prefix"):
        export(random_policy("dense"), tmp_path / name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "kind, file, seen, cause",
    [
        ("dense", "p.onnx", np.zeros((99, 5)), r"Only a \.h or a \.bin"),
        ("dense", "absent/p.h", np.zeros((99, 5)), "no folder"),
        ("dense", "p.h", np.zeros((99, 4)), r"shape \(99, 4\)"),
        ("dense", "p.h", np.zeros((9, 5)), "at least 32"),
        ("dense", "p.h", np.full((99, 5), np.nan), "495 bad numbers"),
        ("nearest table", "p.h", np.zeros((99, 5)), "a table"),
    ],
)
def test_what_cannot_be_quantised_is_refused(kind, file, seen, cause, tmp_path):
    with pytest.raises(PocketError, match=cause):
        export(random_policy(kind), tmp_path / file, int8=seen)


def test_the_command_quantises_in_the_policys_own_world(tmp_path):
    command("pendulum", tmp_path / "float.bin")
    printed = command("pendulum", tmp_path / "int8.bin", "--int8")
    rows = dict(re.findall(r"^(\S+) +([-\d]\S*)", printed, re.M))
    assert float(rows["float"]) > -200
    assert float(rows["int8"]) == pytest.approx(float(rows["float"]), rel=0.02)
    assert {"Flash:", "RAM:"} <= rows.keys()
    assert 3 * (tmp_path / "int8.bin").stat().st_size < (tmp_path / "float.bin").stat().st_size


def test_the_command_quantises_on_a_log_and_estimates_both_returns(tmp_path):
    policy = dense_policy((Field("noise"), Field("warmth", low=0, high=30)), ("heat", "rest"))
    policy.weights[0]["w"][:] = [[0, 0], [-1, 1]]
    policy.save(tmp_path / "p.npz")
    rng, lines = np.random.default_rng(0), ["warmth,noise,action,reward,probability"]
    for warmth, heats in zip(rng.uniform(0, 30, 400), rng.random(400) < 0.5, strict=True):
        action, reward = "heat" if heats else "rest", int(heats == (warmth < 15))
        lines.append(f"{warmth},{rng.normal()},{action},{reward},0.5")
    (tmp_path / "log.csv").write_text("\n".join(lines))
    printed = command(
        tmp_path / "p.npz", tmp_path / "p.h", "--int8", "--calibrate", tmp_path / "log.csv"
    )
    returns = re.search(r"(\S+) in float, and (\S+) in int8", printed).groups()
    assert list(map(float, returns)) == pytest.approx([1, 1], abs=0.1)  # it is always right


def test_a_policy_file_cannot_choose_what_is_imported(tmp_path):
    policy = random_policy("dense")
    policy.training["world"] = "antigravity:Env-v0"
    policy.save(tmp_path / "p.npz")
    with pytest.raises(PocketError, match=r"--calibrate.*antigravity"):
        command(tmp_path / "p.npz", tmp_path / "p.h", "--int8")
