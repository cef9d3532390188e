"""The world contract: what a world gives the runner.

A world is a few scalar functions marked `@kernel`. They allocate nothing, and change nothing but
their arguments. `state` is one copy's state, `level` is read-only data that all copies share, and
`rng` is the copy's generator (see `pocketrl.worlds.chance`).

    reset(state, level, rng)                    start an episode; set every field that matters
    step(state, level, action, rng)             play one frame; return (reward, outcome)
    observe(state, level, out)                  fill every float32 of `out` with raw readings
    legal(state, level, out)                    optional: fill `out` with the legal actions
    draw(state, level, canvas)                  optional: paint a `raster.Canvas`, over `scenery`
    measure(state, level, out)                  optional: fill `out` with an episode's metrics
    choose(state, level, baseline, rng)         optional: the action of `baselines[baseline]`
    cell(state, level)                          optional: a whole number that like states share

`legal` runs straight after `observe`. Neither they nor `draw` may change what happens next.

Where `actions` are `Field`s, an action is continuous: `step` gets a tuple of its parts, each
within its range, and `choose(state, level, baseline, rng, out)` writes them into `out`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pocketrl.base.arrays import Record
from pocketrl.policy import Actions, Field, Inputs, Interface, PocketError, Policy
from pocketrl.policy.layers import Layer
from pocketrl.worlds.actions import describe_actions
from pocketrl.worlds.constants import Constant, check_constants

if TYPE_CHECKING:
    from pocketrl.report.page import Section

Table = dict[str, np.ndarray]  # columns by name

# Given a world, snapshots of episodes that have just begun, and the policy that ships for it: all
# the actions of each episode. It may look ahead, which no policy or baseline can.
Planner = Callable[["World", np.ndarray, Policy], list[np.ndarray]]

RUNNING = 0
ENDED = 1  # a true ending that is not a win: nothing can be earned afterwards
WON = 2
CUT = 3  # stopped from outside the rules, like a time limit: learners still look ahead


class Metric(NamedTuple):
    """A figure that a world measures at the end of an episode.

    One with a `label` is shown in tables, multiplied by `scale` and rounded to `digits`. NaN means
    that the episode has no such figure. `better` and `meaning` explain its column to a reader.
    """

    name: str
    label: str = ""
    scale: float = 1.0
    digits: int = 2
    finer: tuple[str, float] | None = None  # another label and scale, for when figures are small
    better: str = ""  # "higher" or "lower"
    meaning: str = ""  # a whole sentence


@dataclass(frozen=True, kw_only=True, eq=False)
class World:
    """Rules and data. Worlds that share their functions and data types share compiled code.

    `state` and `level` are each a structured dtype, one record, or a named tuple of arrays (whose
    sizes may then vary from level to level). A copy's state starts as `state`, and a seeded reset
    puts that back; any other reset leaves it, so a world may carry things from episode to episode.
    """

    name: str  # policies are matched by name and version, so all levels of a game share them
    version: int = 0
    state: Any
    level: Any = None
    fields: tuple[Field, ...]
    # Names to choose from, or the parts of a continuous action, each with `low` and `high`.
    # A sticky first frame repeats action 0, or the middle of each range.
    actions: tuple[str, ...] | tuple[Field, ...] = ()
    constants: tuple[Constant, ...] = ()  # fields of the state that are drawn before each `reset`
    rows: int = 0  # instead of `actions`: observe this many rows of `fields`, and choose a row
    selects_fields: bool = False  # whether the option `fields` names the ones to observe
    reset: Callable[..., None]
    step: Callable[..., tuple[float, int]]
    observe: Callable[..., None]
    legal: Callable[..., None] | None = None
    draw: Callable[..., None] | None = None
    measure: Callable[..., None] | None = None
    choose: Callable[..., int | None] | None = None
    cell: Callable[..., int] | None = None  # a search keeps one state for each cell
    time_limit: int | None = None  # frames, after which the runner cuts the episode off
    winnable: bool = False  # whether `info["is_success"]` is reported
    metrics: tuple[Metric, ...] = ()
    progress: str = ""  # a metric to show while training, in place of the return
    baselines: tuple[str, ...] = ()
    # For reports: a sentence on each baseline and planner, and on the "return" and the "picture".
    explanations: Mapping[str, str] = field(default_factory=dict)
    planners: Mapping[str, Planner] = field(default_factory=dict)
    view: tuple[int, int] = (600, 400)  # width and height of a full-size frame
    scenery: np.ndarray | None = None  # an `art.picture` of what never moves, painted only once
    fps: int = 30
    # Held keys -> action. Without an entry for no keys at all, `pocketrl play` waits for a key.
    keys: Mapping[tuple[str, ...], int | tuple[float, ...]] = field(default_factory=dict)
    taps: bool = False  # whether a key acts once for each press, and not for as long as it is held
    # Plain Python, given one copy's (state, level): named tables that describe a finished episode.
    trace: Callable[[Record, Record], dict[str, Table]] | None = None
    # Plain Python, given (state, level): the arguments for a user's own function that acts.
    arguments: Callable[[Record, Record], tuple[Any, ...]] | None = None
    # Plain Python, given a `trace`: the world's own sections of a report.
    sections: Callable[[dict[str, Table]], list["Section"]] | None = None
    # Tables of training settings, weakest first, in the form of `training/defaults.toml`.
    settings: tuple[Mapping[str, Any], ...] = ()
    # Given the inputs, `hidden` and the settings that `[network]` declares there: the layers to
    # train, or None for the usual ones.
    network: Callable[..., tuple[Layer, ...] | None] | None = None

    def __post_init__(self) -> None:
        if self.is_continuous and (self.legal or self.rows):
            raise PocketError(
                f"World {self.name!r} has continuous actions, which cannot be masked or be rows. "
                "Leave out `legal` and `rows`, and let `step` override an action that it forbids."
            )
        check_constants(self.name, self.constants, self.state)

    @cached_property
    def _actions(self) -> Actions:
        return describe_actions(self.name, self.actions, self.rows)

    @property
    def is_continuous(self) -> bool:
        return self._actions.kind == "continuous"

    @property
    def action_count(self) -> int:
        """How many actions there are to choose from, or how many numbers make a continuous one."""
        return self.rows or self._actions.outputs

    @property
    def portable(self) -> bool:
        """Whether a GPU can step this world, which takes a state and a level of one record each."""
        return not isinstance(self.state, tuple) and not isinstance(self.level, tuple)

    def interface(self, image: tuple[int, ...] | None = None) -> Interface:
        """Describe the world's features, or its frames of shape `image`, to policies."""
        if image:
            inputs = Inputs((Field("pixels", image, 0, 255),), "image")
        else:
            inputs = Inputs(self.fields, "set" if self.rows else "vector")
        return Interface(inputs, self._actions, self.name, self.version)
