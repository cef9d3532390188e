"""`EnvFactory`: whatever the user calls a world, and how to open copies of it."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv

from pocketrl.envs.names import find_world
from pocketrl.envs.outside import OutsideEnv
from pocketrl.envs.spaces import as_read_by, as_set
from pocketrl.envs.usage import Usage
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.worlds import WORLDS, World
from pocketrl.worlds.catalog import WORLD_FILES, Maker

if TYPE_CHECKING:
    from pocketrl.worlds.vector import WorldVectorEnv

WorldLike = str | os.PathLike[str] | Callable[..., Any]

OURS_TO_SET = ("num_envs", "autoreset_mode", "copy")


class EnvFactory:
    """A built-in world's name, a scenario file, a Gymnasium id, or a function that makes an
    `Env` or a `VectorEnv`, together with the options that go to it."""

    def __init__(
        self, world: WorldLike, options: Mapping[str, Any] | None = None, usage: Usage | None = None
    ) -> None:
        self.world, self.options, self.usage = world, dict(options or {}), usage or Usage()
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
        return self._world[1] if self.compiled else None

    @property
    def interface(self) -> Interface:
        return self._world[0] if self.compiled else self._outside.sample.interface

    @property
    def has_picture(self) -> bool:
        return bool(self.rules.draw) if self.rules else self._outside.sample.has_picture

    @property
    def is_given_batch(self) -> bool:
        """Whether a function of the user's makes a whole `VectorEnv`."""
        return not self.compiled and self._outside.sample.is_batch

    @property
    def is_single(self) -> bool:
        """Whether only one copy may be open. A compiled world has no such need."""
        return self.usage.single and not self.compiled

    @property
    def time_limit(self) -> int | None:
        """The steps after which every episode is over, where that is declared."""
        declared = self.options.get("max_episode_steps")
        if self.rules:
            return self.options.get("time_limit") or declared or self.rules.time_limit
        if declared == -1:  # Gymnasium's way to lift an id's own limit
            return None
        return declared or (self.spec.max_episode_steps if self.spec else None)

    def with_options(self, defaults: Mapping[str, Any]) -> "EnvFactory":
        """Return this factory with more options. Those that it already has win."""
        if defaults.keys() <= self.options.keys():
            return self
        return EnvFactory(self.world, {**defaults, **self.options}, self.usage)

    def suiting(self, policy: Policy) -> "EnvFactory":
        """Return this source with the fields, frames and frame skip of `policy`."""
        if not self.compiled:
            return self
        options: dict[str, Any] = {"frameskip": policy.frameskip} if policy.frameskip > 1 else {}
        if policy.interface.inputs.kind == "image" and self.rules and self.rules.draw:
            height, width, *colours = policy.interface.inputs.shape
            options.update(obs_type="rgb" if colours else "grayscale", obs_size=(height, width))
        if self.rules and self.rules.selects_fields and policy.interface.name == self.rules.name:
            names = [field.name for field in policy.interface.inputs.fields]
            if names != [field.name for field in self.rules.fields]:
                options["fields"] = names
        return self.with_options(options)

    def interface_for(self, policy: Policy, label: str = "The policy") -> Interface:
        """Return the interface through which `policy` meets this world, if it fits."""
        interface = self.interface
        fields = interface.inputs.fields
        if policy.interface.inputs.kind == "set" and not self.rules and len(fields[0].shape) == 2:
            interface = as_set(interface)
        if not self.compiled:
            interface = as_read_by(policy.interface, interface)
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
        return self._outside.open(count, restart=restart, seed=seed, threads=threads)

    def open_world(
        self, count: int, *, restart: bool, threads: int | None = None
    ) -> "WorldVectorEnv":
        """`open`, for a compiled world."""
        threads = self.options.get("threads", threads)
        mode = AutoresetMode.SAME_STEP if restart else AutoresetMode.DISABLED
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

    @cached_property
    def _world(self) -> tuple[Interface, World]:
        envs = self.open_world(1, restart=False)
        return envs.interface, envs.world

    @cached_property
    def _outside(self) -> OutsideEnv:
        maker = self.spec or self.world
        is_registered = self.spec is None or self.spec.id in gymnasium.registry
        # Only `gymnasium.make` adds a time limit, but it makes no `VectorEnv`.
        if self.spec and not is_registered and "max_episode_steps" not in self.options:
            maker = load_env_creator(str(self.spec.entry_point))
        assert isinstance(maker, EnvSpec) or callable(maker)
        return OutsideEnv(self.name, maker, self.options, self.usage)
