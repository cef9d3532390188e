"""`EnvFactory`: whatever the user calls a world, and how to open copies of it."""

import inspect
import multiprocessing
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from pocketrl.base.cores import cores
from pocketrl.envs.batched import BatchedEnv, random_actions
from pocketrl.envs.copies import Copies
from pocketrl.envs.names import find_world
from pocketrl.envs.spaces import as_set, describe, needs_flattening
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.worlds import WORLDS, World
from pocketrl.worlds.catalog import WORLD_FILES, Maker

if TYPE_CHECKING:
    from pocketrl.worlds.vector import WorldVectorEnv

WorldLike = str | os.PathLike[str] | Callable[..., Any]

OURS_TO_SET = ("num_envs", "autoreset_mode", "copy")
CPU_TICK = 1 / 64 if sys.platform == "win32" else 0.0  # by which its CPU clock advances
PROBE_STEPS, PROBE_SECONDS = 30, 0.05 + 10 * CPU_TICK
SECONDS_PER_PROCESS = 500e-6  # of stepping in each batch; less does not pay for the pipe
STREAM_SECONDS = 15e-6  # what the probe's own bookkeeping adds to a step
MAX_PROCESSES = 32


class EnvFactory:
    """A built-in world's name, a scenario file, a Gymnasium id, or a function that makes an
    `Env` or a `VectorEnv`, together with the options that go to it."""

    def __init__(self, world: WorldLike, options: Mapping[str, Any] | None = None) -> None:
        self.world, self.options = world, dict(options or {})
        self.spec: EnvSpec | None = None
        self._arguments: dict[str, Any] = {}
        if isinstance(world, gymnasium.Env | VectorEnv):
            raise PocketError(
                "Pass a function that makes the environment, such as `lambda: MyEnv()`. Training "
                "and evaluation each need copies of their own."
            )
        if callable(world):
            name = getattr(getattr(world, "func", world), "__name__", "")
            self.name = name if name.isidentifier() else "environment"
            return
        self.name = os.fspath(world)
        if described := WORLD_FILES.get(Path(self.name).suffix.lower()):
            env_id, option = described
            self.spec, self._arguments = find_world(env_id), {option: self.name}
        else:
            self.spec = find_world(self.name)
            if self.spec.namespace == "pocketrl" and self.spec.name in WORLDS:
                self.name = self.spec.name

    @property
    def compiled(self) -> bool:
        """Whether this is one of our worlds, built in or a user's own."""
        return self.spec is not None and isinstance(self.spec.vector_entry_point, Maker)

    @property
    def rules(self) -> World | None:
        """The compiled world, where it is one."""
        return self._sample[1]

    @property
    def interface(self) -> Interface:
        return self._sample[0]

    @property
    def time_limit(self) -> int | None:
        """The steps after which every episode is over, where that is declared."""
        declared = self.options.get("time_limit") or self.options.get("max_episode_steps")
        if self.rules:
            return declared or self.rules.time_limit
        if declared == -1:  # Gymnasium's way to lift an id's own limit
            return None
        return declared or (self.spec.max_episode_steps if self.spec else None)

    def with_options(self, defaults: Mapping[str, Any]) -> "EnvFactory":
        """Return this source with more options. Those that it already has win."""
        if defaults.keys() <= self.options.keys():
            return self
        return EnvFactory(self.world, {**defaults, **self.options})

    def suiting(self, policy: Policy) -> "EnvFactory":
        """Return this source with the frames and the frame skip that `policy` was trained on."""
        if not self.compiled:
            return self
        options: dict[str, Any] = {"frameskip": policy.frameskip} if policy.frameskip > 1 else {}
        if policy.interface.inputs.kind == "image" and self.rules and self.rules.draw:
            height, width, *colours = policy.interface.inputs.shape
            options.update(obs_type="rgb" if colours else "grayscale", obs_size=(height, width))
        return self.with_options(options)

    def interface_for(self, policy: Policy, label: str = "The policy") -> Interface:
        """Return the interface through which `policy` meets this world, if it fits."""
        interface = self.interface
        fields = interface.inputs.fields
        if policy.interface.inputs.kind == "set" and not self.rules and len(fields[0].shape) == 2:
            interface = as_set(interface)
        policy.require_fit(interface, label)
        return interface

    def open(
        self, count: int, *, restart: bool, seed: int = 0, threads: int | None = None
    ) -> VectorEnv:
        """Open `count` copies. With `restart` they reset by themselves, else they stand still.

        A function that makes a whole `VectorEnv` decides both for itself, but is given `num_envs`
        and `seed` if it has parameters of those names.
        """
        if self.compiled:
            return self.open_world(count, restart=restart, threads=threads)
        if self._sample[2] is None:
            return self._maker(num_envs=count, seed=seed)()
        processes = min(threads or count, self._processes(count))
        return Copies(self._maker(), count, _mode(restart), processes)

    def open_world(
        self, count: int, *, restart: bool, threads: int | None = None
    ) -> "WorldVectorEnv":
        """`open`, for a compiled world."""
        threads = self.options.get("threads", threads)
        mode = _mode(restart)
        return self._runner(num_envs=count, autoreset_mode=mode, copy=False, threads=threads)

    @cached_property
    def _runner(self) -> Callable[..., "WorldVectorEnv"]:
        """A compiled world is made, and its files are read, once for all who play it."""
        for name in self.options.keys() & OURS_TO_SET:
            raise PocketError(
                f"The option {name} is for `gymnasium.make_vec`; here pocketrl sets it. Leave it "
                "out. To train on more or fewer copies, use --set envs=N."
            )
        assert self.spec
        maker: Any = self.spec.vector_entry_point
        return maker.prepare(**{**self._arguments, **self.options})

    def _maker(self, **offered: int) -> Callable[[], Any]:
        if self.spec:
            make = partial(
                gymnasium.make, self.spec, **{"disable_env_checker": True, **self.options}
            )
        else:
            assert callable(self.world)
            wanted = inspect.signature(self.world).parameters
            extras = {name: value for name, value in offered.items() if name in wanted}
            make = partial(self.world, **{**extras, **self.options})
        return partial(_make_readable, make)

    @cached_property
    def _sample(self) -> tuple[Interface, World | None, tuple[float, float] | None]:
        """Look at one copy: its interface, its compiled rules, and a step's wall and CPU time."""
        if self.compiled:
            envs = self.open_world(1, restart=False)
            return envs.interface, envs.world, None
        # With no options to blame, an error in the user's own code keeps its traceback.
        blamed = Exception if self.options else (TypeError, gymnasium.error.Error)
        try:
            made = self._maker(num_envs=1, seed=0)()
        except blamed as error:
            given = f" with {self.options}" if self.options else ""
            raise PocketError(f"Cannot make {self.name}{given}: {error}") from error
        if not isinstance(made, gymnasium.Env | VectorEnv):
            raise PocketError(f"{self.name} returned {made!r}, not a Gymnasium environment.")
        with closing(made):
            if isinstance(made, VectorEnv):
                return describe(made.single_observation_space, made.single_action_space), None, None
            interface = describe(made.observation_space, made.action_space)
            return interface, None, _time_a_step(made, interface)

    def _processes(self, count: int) -> int:
        """Return how many processes the measured steps are worth. It never changes a result."""
        wall, cpu = self._sample[2] or (0.0, 0.0)
        busy = min(max(cpu / max(wall, 1e-9), 0.01), 1.0)  # one that mostly waits needs no core
        room = cores() if busy > 0.2 else int(cores() / busy)
        worth = min(int(count * wall / SECONDS_PER_PROCESS), room, count, MAX_PROCESSES)
        if worth < 2 or multiprocessing.current_process().daemon:
            return 1
        try:
            gymnasium.vector.utils.CloudpickleWrapper(self._maker()).__getstate__()
        except (pickle.PicklingError, TypeError):  # it holds a lock, a socket or the like
            return 1
        return worth


def _mode(restart: bool) -> AutoresetMode:
    return AutoresetMode.SAME_STEP if restart else AutoresetMode.DISABLED


def _make_readable(make: Callable[[], Any]) -> Any:
    env = make()
    if isinstance(env, VectorEnv):
        if needs_flattening(env.single_observation_space):
            return gymnasium.wrappers.vector.FlattenObservation(env)
    elif isinstance(env, gymnasium.Env) and needs_flattening(env.observation_space):
        return gymnasium.wrappers.FlattenObservation(env)
    return env


def _time_a_step(env: gymnasium.Env, interface: Interface) -> tuple[float, float]:
    """Return the median wall and CPU seconds that a step of random play takes."""
    stream = BatchedEnv(Copies(lambda: env, 1, AutoresetMode.SAME_STEP), interface)
    stream.reset([0])
    rng, times = np.random.default_rng(0), [(0.0, 0.0)]
    while len(times) < PROBE_STEPS and sum(wall for wall, _ in times) < PROBE_SECONDS:
        actions = random_actions(stream, rng)
        wall, cpu = time.perf_counter(), time.thread_time()
        stream.step(actions)
        times.append((time.perf_counter() - wall, time.thread_time() - cpu))
    wall, cpu = np.median(times[1:], axis=0)
    if CPU_TICK:  # most steps then seem to take no CPU, as if they only waited
        cpu = (sum(each for _, each in times) + CPU_TICK) / len(times[1:])
    return max(wall - STREAM_SECONDS, 0.0), cpu
