"""The states in which to plan, and the actions to weigh in each."""

import numpy as np

from pocketrl.learning.experience import Transitions
from pocketrl.learning.model.actor import Actor
from pocketrl.learning.model.planner import Options
from pocketrl.learning.model.support import Support
from pocketrl.learning.model.world import World

SPREAD = 1.6  # the most, in standard deviations. A plan never goes where no state was imagined
REAL_SHARE, SUCCESSOR_SHARE, SWAPPED_SHARE = 0.25, 0.2, 0.1
ITEMS = 6
FEW_VALUES = 4  # a number that has had no more is imagined only at those
SURE = 3.0  # the lead in log-odds at which a fleet's network is as firm as a file


def imagined_states(
    world: World, steps: Transitions, count: int, rng: "np.random.Generator"
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return coded states, their allowed sets, and how many of the first are real.

    With items, each state is a user's readings beside each of ITEMS that were met.
    """
    met = world.coded(np.concatenate([steps["state"], steps["next_state"][~steps["ended"]]]))
    # A state that was met once counts as much as one in which the agent has lingered.
    met = met[np.unique(met @ rng.standard_normal(world.width), return_index=True)[1]]
    states, real = (
        met[rng.permutation(max(count, len(met)))[:count] % len(met)],
        int(REAL_SHARE * count),
    )
    made_up = states[real:]
    reach = SPREAD * rng.random(len(made_up)) ** 1.5 * (1 if world.moves else len(met) ** -0.25)
    for column in world.numbers:
        # Readings that went together are also parted, or the policy would take one for the other.
        swapped = rng.random(len(made_up)) < SWAPPED_SHARE * (1 if world.moves else 3)
        made_up[swapped, column] = rng.choice(met[:, column], swapped.sum())
        if len(np.unique(met[:512, column])) > FEW_VALUES:
            made_up[:, column] += reach * met[:, column].std() * rng.standard_normal(len(made_up))
    states = states.clip(world.low, world.high)
    if world.interface.actions.kind == "set":
        sets = states[:, None].repeat(ITEMS, axis=1)
        sets[:, 1:, world.choices] = states[rng.integers(count, size=(count, ITEMS - 1))][
            ..., world.choices
        ]
        return sets, np.ones((count, ITEMS), bool), real
    if world.moves:
        last = int(SUCCESSOR_SHARE * count)
        rows = world.rows(steps[rng.integers(len(steps), size=last)])
        rows[:, : world.width], rows[:, -1] = states[rng.integers(count, size=last)], 0
        outcomes = world.imagine(rows, rng.random((last, 2 + len(world.categories))))
        states[-last:] = np.where(outcomes.going_on[:, None] > 0.5, outcomes.states, states[-last:])
    return states, world.allowed(states), real


def unknown_states(
    world: World, support: Support, count: int, rng: "np.random.Generator"
) -> np.ndarray:
    """Return up to `count` coded states from all over the ranges, unlike any that was met."""
    if world.interface.actions.kind == "set":
        return np.zeros((0, ITEMS, world.width), np.float32)
    low, high = world.low.clip(min=-1), np.where(world.state_sizes, world.high + 1, 1)
    states = rng.uniform(low, high, (count, world.width)).astype(np.float32)
    states[:, world.categories] //= 1
    return states[support.strangeness(states) == 1]


def options_for(
    actor: Actor,
    world: World,
    states: np.ndarray,
    legal: np.ndarray,
    amounts: int,
    rng: "np.random.Generator",
) -> Options:
    """Return all named actions or items, or for ranges as many as `amounts`."""
    kind = world.interface.actions.kind
    shape = len(states), amounts if kind == "continuous" else legal.shape[1]
    rows = np.zeros((*shape, len(world.sizes)), np.float32)
    rows[..., : world.width] = states if kind == "set" else states[:, None]
    if kind == "discrete":
        rows[..., world.width] = np.arange(shape[1])
    if kind != "continuous":
        return Options(rows, legal)
    low, high = world.coded_actions(legal).transpose(1, 0, 2)[:, :, None]
    if low.shape[-1] == 1:  # evenly spread, with both ends; the first is left for a prior's
        shares = (np.arange(amounts) - 2 + rng.random((len(states), 1))) / (amounts - 3)
        chosen = low + (high - low) * shares[..., None]
    else:  # a cloud round what the policy does
        spreads = np.append([0, 0], np.geomspace(0.1, 1.5, amounts - 2))[:, None]
        noise = spreads * rng.standard_normal((*shape, low.shape[-1]))
        chosen = actor.outputs(world.raw(states))[:, None] + noise
    rows[..., world.choices] = np.minimum(np.maximum(chosen, low), high)
    return Options(rows, np.ones(shape, bool))


def beside_prior(
    options: Options, world: World, outputs: np.ndarray, legal: np.ndarray, trust: float, firm: bool
) -> Options:
    """Add which action a prior with these `outputs` takes, and how far it doubts the others.

    One that is not `firm` doubts them only as far as its log-odds say.
    """
    doubted = np.full(options.legal.shape, trust, np.float32)
    if world.interface.actions.kind == "continuous":
        low, high = world.coded_actions(legal).transpose(1, 0, 2)
        options.rows[:, 0, world.choices], doubted[:, 0] = outputs.clip(low, high), 0
        return options._replace(usual=np.zeros(len(doubted), np.intp), doubted=doubted)
    outputs = np.where(legal, outputs, -np.inf)
    leads = outputs.max(axis=1, keepdims=True) - outputs
    doubted *= leads > 0 if firm else np.minimum(leads / SURE, 1)
    return options._replace(usual=outputs.argmax(axis=1), doubted=doubted)
