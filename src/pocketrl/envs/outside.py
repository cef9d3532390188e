"""Makes an environment that is not one of our worlds, looks it over, and opens copies of it."""

import inspect
import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from pocketrl.base.cores import cores
from pocketrl.base.errors import PocketError
from pocketrl.envs.batched import BatchedEnv, random_actions, row_of
from pocketrl.envs.conventions import refuse_old_api
from pocketrl.envs.copies import Copies, Recipe
from pocketrl.envs.given_batch import GivenBatch
from pocketrl.envs.global_random import noting_draws
from pocketrl.envs.protocols import SupportsSnapshots
from pocketrl.envs.spaces import describe, needs_flattening, with_origins
from pocketrl.envs.usage import Borrowed, Usage
from pocketrl.policy import Interface

CPU_TICK = 1 / 64 if sys.platform == "win32" else 0.0  # by which its CPU clock advances
PROBE_STEPS, PROBE_SECONDS = 30, 0.05 + 10 * CPU_TICK
SECONDS_PER_PROCESS = 500e-6  # of stepping in each batch; less does not pay for the pipe
MAX_PROCESSES = 32
PREPROCESSED = ("ale_py", "minigrid")


class Sample(NamedTuple):
    """What one copy has shown."""

    interface: Interface
    is_batch: bool = False  # whether the function makes a whole `VectorEnv`
    ignores_seeds: bool = False  # in `reset`
    draws_globally: bool = True  # from `np.random` or `random`, as far as is known
    wall: float = 0.0  # the seconds of a step, and of the CPU in it
    cpu: float = 0.0
    has_picture: bool = False


class Timed(Borrowed):
    """Notes the seconds of each step, and of the CPU in it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.times: list[tuple[float, float]] = []

    def step(self, action: Any) -> Any:
        cpu, wall = time.thread_time(), time.perf_counter()
        result = self.env.step(action)
        self.times.append((time.perf_counter() - wall, time.thread_time() - cpu))
        return result


class OutsideEnv:
    def __init__(
        self,
        name: str,
        maker: EnvSpec | Callable[..., Any],
        options: Mapping[str, Any],
        usage: Usage,
    ) -> None:
        self._name, self._maker, self._options, self._usage = name, maker, options, usage

    def open(self, count: int, *, restart: bool, seed: int, threads: int | None) -> VectorEnv:
        with self._usage.in_setup(count):
            return self._open(count, restart, seed, threads)

    def _open(self, count: int, restart: bool, seed: int, threads: int | None) -> VectorEnv:
        sample, usage = self.sample, self._usage
        if sample.is_batch:
            made = self._make(num_envs=count, seed=seed)
            if isinstance(made, SupportsSnapshots):  # one of our worlds after all
                return cast(VectorEnv, made)
            remake = None
            if sample.ignores_seeds and not usage.single:
                remake = lambda seed: self._make(num_envs=count, seed=seed)  # noqa: E731
            return GivenBatch(made, usage, remake)
        make = self._make if usage.single else self._function()
        processes = min(threads or count, self._processes(count))
        return Copies(Recipe(make, restart, seed, sample.draws_globally), count, usage, processes)

    @cached_property
    def sample(self) -> Sample:
        """Look at one copy. The only copy of its kind is reset, but takes no step."""
        with self._usage.in_setup(), noting_draws() as drew:
            # With no options to blame, an error in the user's own code keeps its traceback.
            blamed = Exception if self._options else (TypeError, gymnasium.error.Error)
            try:
                made = self._make(num_envs=1, seed=0)
            except PocketError:
                raise
            except blamed as error:
                given = f" with {self._options}" if self._options else ""
                raise PocketError(f"Cannot make {self._name}{given}: {error}") from error
            with closing(made):
                sample = self._of_batch(made) if isinstance(made, VectorEnv) else self._of_one(made)
        return sample._replace(draws_globally=drew[0] or self._usage.single)

    def _of_batch(self, made: VectorEnv) -> Sample:
        interface = describe(made.single_observation_space, made.single_action_space)
        batch = GivenBatch(made, self._usage)
        if hasattr(made.unwrapped, "async_reset"):  # EnvPool, whose first states may be all alike
            first, ignores_seeds = batch.reset()[0], True
        else:
            first = deepcopy(batch.reset(seed=0)[0])
            ignores_seeds = not self._usage.single and not data_equivalence(
                first, batch.reset(seed=0)[0]
            )
        interface = with_origins(interface, [row_of(first, 0)])
        return Sample(interface, True, ignores_seeds and "seed" in self._parameters)

    def _of_one(self, made: gymnasium.Env) -> Sample:
        packages = [kind.__module__.partition(".")[0] for kind in type(made.unwrapped).__mro__]
        package = next((each for each in packages if each in PREPROCESSED), "")
        interface = describe(made.observation_space, made.action_space, package)
        timed = Timed(made)
        env = BatchedEnv(Copies(Recipe(lambda: timed, restart=True), 1, self._usage), interface)
        env.reset([0])
        rng, times, seen = np.random.default_rng(0), timed.times, [env.observation_of(0)]
        while not self._usage.single and len(times) < PROBE_STEPS:
            env.step(random_actions(env, rng))
            seen.append(env.observation_of(0))
            if sum(wall for wall, _ in times) > PROBE_SECONDS:
                break
        wall, cpu = np.median(times or [(0.0, 0.0)], axis=0)
        if CPU_TICK:  # most steps then seem to take no CPU, as if they only waited
            cpu = (sum(each for _, each in times) + CPU_TICK) / max(len(times), 1)
        # How many steps were timed depends on the clock, and the interface must not.
        interface = with_origins(interface, seen[:2])
        draws = "rgb_array" in (made.metadata.get("render_modes") or ())
        return Sample(interface, wall=wall, cpu=cpu, has_picture=draws)

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return {} if isinstance(self._maker, EnvSpec) else inspect.signature(self._maker).parameters

    def _make(self, **offered: int) -> Any:
        make = self._function(**offered)
        return self._usage.the_copy(make, self._options) if self._usage.single else make()

    def _function(self, **offered: int) -> Callable[[], Any]:
        options = dict(self._options)
        if isinstance(spec := self._maker, EnvSpec):
            if "id" in options:  # which is also the name of `gymnasium.make`'s first parameter
                spec = replace(spec, kwargs={**spec.kwargs, "id": options.pop("id")})
            make = partial(gymnasium.make, spec, **{"disable_env_checker": True, **options})
        else:
            extras = {name: value for name, value in offered.items() if name in self._parameters}
            make = partial(spec, **{**extras, **options})
        return partial(_make_readable, self._name, make)

    def _processes(self, count: int) -> int:
        """Return how many processes the measured steps are worth. It never changes a result."""
        wall, cpu = self.sample.wall, self.sample.cpu
        busy = min(max(cpu / max(wall, 1e-9), 0.01), 1.0)  # one that mostly waits needs no core
        room = cores() if busy > 0.2 else int(cores() / busy)
        worth = min(int(count * wall / SECONDS_PER_PROCESS), room, count, MAX_PROCESSES)
        if worth < 2 or multiprocessing.current_process().daemon:
            return 1
        try:
            gymnasium.vector.utils.CloudpickleWrapper(self._function()).__getstate__()
        except (pickle.PicklingError, TypeError):  # it holds a lock, a socket or the like
            return 1
        return worth


def _make_readable(name: str, make: Callable[[], Any]) -> Any:
    env = make()
    if isinstance(env, VectorEnv):
        is_text = needs_flattening(env.single_observation_space)
        return gymnasium.wrappers.vector.FlattenObservation(env) if is_text else env
    if not isinstance(env, gymnasium.Env):
        raise PocketError(
            f"{name} returned {env!r:.100}, not a Gymnasium environment. Its class must inherit "
            "from gymnasium.Env, and take its spaces from gymnasium.spaces."
        )
    refuse_old_api(env)
    is_text = needs_flattening(env.observation_space)
    return gymnasium.wrappers.FlattenObservation(env) if is_text else env
