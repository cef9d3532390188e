"""The built-in worlds by name, and their registration with Gymnasium."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import gymnasium

from pocketrl.base.checks import count
from pocketrl.base.errors import unknown
from pocketrl.worlds import arcade, classic, control, dew, phone
from pocketrl.worlds.constants import with_ranges
from pocketrl.worlds.contract import World

WORLDS = {**dew.WORLDS, **arcade.WORLDS, **control.WORLDS, **phone.WORLDS, **classic.WORLDS}
# For each ending of a file that describes a world: its id, and the option that takes the path.
WORLD_FILES = dict.fromkeys(dew.SUFFIXES, ("pocketrl/dew-v0", "scenario"))
FILE_ADVICE = dew.ADVICE


@dataclass(frozen=True)
class Maker:
    """A Gymnasium entry point. It shares the options out between the world and the runner."""

    make: Callable[..., World] | str
    vector: bool
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Read by `gymnasium.make`, which builds its `human` mode on `rgb_array`.
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"]}

    def __call__(self, /, **options: Any) -> Any:
        return self.prepare(**options)()

    def prepare(self, /, **options: Any) -> Callable[..., Any]:
        """Make the world, which may read files, and return a function that opens copies of it."""
        from pocketrl.worlds.batch import Batch
        from pocketrl.worlds.single import WorldEnv
        from pocketrl.worlds.vector import WorldVectorEnv

        make = pkgutil.resolve_name(self.make) if isinstance(self.make, str) else self.make
        runner = WorldVectorEnv if self.vector else WorldEnv
        own = [name for name in inspect.signature(make).parameters if name not in self.arguments]
        shared = [*Batch.__init__.__kwdefaults__, *runner.__init__.__kwdefaults__]  # type: ignore[misc]
        if steps := options.pop("max_episode_steps", None):  # Gymnasium's name, in steps
            frameskip = count("frameskip", options.get("frameskip", 1))
            options["time_limit"] = count("max_episode_steps", steps) * frameskip
        world = make(**self.arguments, **{key: options.pop(key) for key in own if key in options})
        constants = [constant.name for constant in world.constants]
        for name in options.keys() - {*constants, *shared, "num_envs"}:
            raise unknown("option", name, own + constants + shared)
        if ranges := {name: options.pop(name) for name in constants if name in options}:
            world = replace(world, constants=with_ranges(world.constants, ranges))
        return partial(runner, world, **options)


def register(env_id: str, make: Callable[..., World] | str, **arguments: Any) -> None:
    """Give a world a Gymnasium id. `make` returns the `World`; its keywords become options."""
    gymnasium.register(
        env_id,
        entry_point=Maker(make, False, arguments),
        vector_entry_point=Maker(make, True, arguments),
        disable_env_checker=True,
    )


for _name, _entry in WORLDS.items():
    register(f"pocketrl/{_name}-v0", _entry.make, **_entry.arguments)
register("pocketrl/dew-v0", dew.FROM_FILE)
