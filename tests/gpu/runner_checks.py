"""What the GPU's runner promises beyond conformance. test_runner.py runs these under on_gpu.py."""

import copy

import gymnasium
import numpy as np
import pytest
from numba import cuda

from pocketrl import PocketError
from tests.gpu.levels import COPIES, actions_for, make, step


@pytest.mark.parametrize(
    "name, obs_type",
    [("corridor", "features"), ("corridor", "grayscale"), ("pendulum", "features")],
)
def test_results_that_stay_on_the_gpu_equal_the_cpus(name, obs_type):
    cpu, gpu = make(name, obs_type, device="cpu"), make(name, obs_type)
    for actions in actions_for(cpu)[:20]:
        narrow = actions.astype(np.int32) if actions.dtype.kind == "i" else actions
        out = gpu.step_on_gpu(cuda.to_device(narrow))
        observations, rewards, *flags, _ = cpu.step(actions)
        np.testing.assert_equal(out.observations.copy_to_host(), observations)
        np.testing.assert_equal(out.rewards.copy_to_host(), rewards.astype(np.float32))
        np.testing.assert_equal(out.flags.copy_to_host()[:2], flags)
    np.testing.assert_equal(gpu.snapshot(), cpu.snapshot())


def test_a_wrong_action_on_the_gpu_is_refused_and_changes_nothing():
    envs = make("corridor", "features")
    before = envs.snapshot()
    with pytest.raises(PocketError, match="copy 3"):
        envs.step_on_gpu(cuda.to_device(np.where(np.arange(COPIES) == 3, -1, 0)))
    with pytest.raises(PocketError, match="on the GPU"):
        envs.step_on_gpu(np.zeros(COPIES, int))
    np.testing.assert_equal(envs.snapshot(), before)
    envs.step_on_gpu(cuda.to_device(np.zeros(COPIES, int)))


def test_a_continuous_action_on_the_gpu_must_be_finite():
    envs, actions = make("pendulum", "features"), np.zeros((COPIES, 1))
    actions[5] = np.nan
    with pytest.raises(PocketError, match="copy 5 is not finite"):
        envs.step_on_gpu(cuda.to_device(actions))


def test_a_launcher_steps_memory_that_it_is_lent():
    cpu = make("corridor", "features", device="cpu")
    lent = {name: cuda.to_device(rows) for name, rows in cpu.batch.memory().items()}
    actions = cuda.to_device(np.tile(np.int32([1, 0]), (COPIES, 1)))

    cpu.launcher([*lent, "actions"])(actions=actions, **lent)

    cpu.step(np.ones(COPIES, int))
    np.testing.assert_equal({k: v.copy_to_host() for k, v in lent.items()}, cpu.batch.memory())


def test_a_deep_copy_carries_on_by_itself():
    envs, right = make("corridor", "features"), np.ones(COPIES, int)
    envs.step(right)
    twin = copy.deepcopy(envs)
    np.testing.assert_equal(step(twin, right), step(envs, right))


def test_a_last_block_that_is_not_full_steps_only_real_copies():
    made = [gymnasium.make_vec("pocketrl/cartpole-v0", 70, device=d) for d in ("cpu", "gpu")]
    np.testing.assert_equal(*(envs.reset(seed=0)[0] for envs in made))


def test_a_batch_too_large_for_the_card_is_refused():
    free = cuda.current_context().get_memory_info().free
    with pytest.raises(PocketError, match="Lower num_envs to"):
        gymnasium.make_vec("pocketrl/corridor-v0", int(free / 84**2), obs_type="grayscale")
