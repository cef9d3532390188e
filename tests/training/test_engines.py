"""The compiled engine against JAX's, which differentiates the same losses by itself."""

import numpy as np
import pytest

from pocketrl.compiled.program import can_compile
from pocketrl.compiled.team import team
from pocketrl.learning.losses import Batch, Coefficients
from pocketrl.policy import Actions, Field, Inputs, Network
from pocketrl.policy.acting import Behaviour, Decisions
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import (
    Dense,
    Dueling,
    Flatten,
    Foreground,
    Patches,
    Pixels,
    Pool,
    Priced,
    Standardize,
)
from pocketrl.training.algorithms import a2c, distill, dqn, ppo
from pocketrl.training.engines.compiled import CompiledEngine
from pocketrl.training.engines.jax import JaxEngine
from pocketrl.training.engines.scaling import open_scaling

MIXED = Inputs((Field("a", (18,)), Field("b", low=0, high=5), Field("c", categories=3, start=1)))
PLAIN, SET = Inputs((Field("a", (5,)),)), Inputs((Field("a", (7,)),), "set")
THREE, ROW = Actions(names=("x", "y", "z")), Actions("set")
MULTI = Actions("multi", sizes=(2, 3), shape=(2,))
BOX = Actions("continuous", shape=(2,), low=(-1, -1), high=(1, 1))
TRUNK, ITEMS = (Dense(21, "tanh"), Dense(70, "relu")), 67
DOUBLE = dqn.start(dqn.DQNSettings(), THREE)

STACKED = Network(MIXED, (Standardize(2.0), Flatten(2), *TRUNK, Dense(3)), stack=2)
PER_DEVICE = Network(SET, (Standardize(), *TRUNK, Dense(1), Flatten(2)))


def on_frames(shape, pixels, side, *last, stack=1):
    stem = Foreground(len(shape)), pixels, Patches(16, side, side), Patches(32, 2, 2), Flatten(3)
    return Network(Inputs((Field("frame", shape),), "image"), (*stem, *last), stack)


# A line of several chunks, and pixels left over beside and below the last cell.
GREY = on_frames((27, 77), Pixels(3, 2, 27, 77, 1), 6, Dense(21, "relu"), Dense(3), stack=2)
COLOUR = on_frames((15, 30, 3), Pixels(3, 1, 15, 30, 3), 7, Dense(32, "tanh"), Dense(4), Dueling())
PLANES = on_frames((3, 8, 9), Pixels(4, 6, 8, 9, 1), 2, *TRUNK, Dense(3), stack=2)
POLICIES = {
    "frames": (GREY, THREE),
    "stacked": (STACKED, THREE),
    "linear": (Network(PLAIN, (Dense(3),)), THREE),
    "multi": (Network(PLAIN, (*TRUNK, Dense(5))), MULTI),
    "gaussian": (Network(MIXED, (*TRUNK, Dense(2))), BOX),
    "per-device": (PER_DEVICE, ROW),
    "priced": (Network(SET, (Priced(3, 5, reach=0.5),)), ROW),
}
VALUES = {
    "dueling frames": (COLOUR, THREE),
    "dueling": (Network(PLAIN, (*TRUNK, Dense(4), Dueling())), THREE),
    "dueling set": (Network(SET, (*TRUNK, Dense(2), Dueling(True))), ROW),
}
CASES = {
    **{f"ppo, {name}": (*case, ppo.POLICY_LOSS) for name, case in POLICIES.items()},
    **{f"dqn, {name}": (*case, DOUBLE) for name, case in VALUES.items()},
    "dqn, single": (STACKED, THREE, DOUBLE._replace(double=False)),
    "its own critic": (PLANES, BOX, ppo.POLICY_LOSS, a2c.VALUE_LOSS),
    "a2c": (STACKED, THREE, a2c.POLICY_LOSS),
    "cloning": (STACKED, THREE, distill.CLONING_LOSS),
    "distillation": (STACKED, THREE, distill.LOSS),
    "critic": (Network(PLAIN, (*TRUNK, Dense(1))), THREE, a2c.VALUE_LOSS),
    "pooled": (Network(SET, (*TRUNK, Pool(), Dense(9, "relu"), Dense(1))), ROW, a2c.VALUE_LOSS),
}


def made_up(network, actions, rows):
    """Return a layout, its scaling and weights, and decisions that are yet to be made."""
    rng = np.random.default_rng(0)
    shape = [ITEMS if side < 0 else side for side in network.input_shape]
    observations = rng.standard_normal((rows, *shape), np.float32)
    if network.inputs is MIXED:
        observations[..., -1] = rng.integers(1, 4, observations.shape[:-1])
    scaling, distribution = open_scaling(network), actions.distribution
    if network.inputs.kind == "image":  # a background, with anything from no specks on it to many
        specks = np.linspace(0, 0.4, rows) ** 3 > rng.random(observations.shape).T
        background = rng.integers(256, size=network.inputs.shape)
        observations = np.where(specks.T, observations * 100, background).astype(int).astype("u1")
        scaling.update(observations)
    else:
        scaling.update(observations * 1.5 + 0.2)
    layout = FlatLayout(network, distribution.log_stds)
    flat = 0.2 * rng.standard_normal(layout.size, np.float32)
    masks = rng.random(
        (rows, 0 if actions is BOX else ITEMS if actions is ROW else actions.outputs)
    )
    masks = (masks < 0.7).astype(np.uint8)
    for group in distribution.groups(masks):
        group[np.arange(rows), rng.integers(group.shape[1], size=rows)] = 1
    chosen, *columns = np.zeros((rows, distribution.width), "f4"), *np.zeros((2, rows), "f4")
    return layout, scaling, flat, Decisions(observations, masks, chosen, *columns)


def outputs_of(layout, scaling, flat, decisions):
    return layout.network(np, layout.unpack(flat, scaling.weights), decisions.observations)


def acted(engine, layout, flat, decisions, behaviour):
    actor = engine.network(layout, flat).actor(decisions)
    actor.prepare(behaviour, 7)
    actor.act(0, len(decisions.actions))
    return engine.actions.distribution.from_rows(decisions.actions)


def fitted(engine, case, rows, order):
    network, actions, *losses = case
    layout, scaling, flat, decisions = made_up(network, actions, rows)
    engine, rng = engine(actions, scaling), np.random.default_rng(1)
    sampler = CompiledEngine(actions, scaling, 1.0, team(1))
    if losses != [a2c.VALUE_LOSS]:
        acted(sampler, layout, flat, decisions, Behaviour(sample=True))
    if losses == [distill.LOSS]:
        odds = rng.random(decisions.masks.shape, np.float32) * decisions.masks
        decisions = decisions._replace(actions=odds / odds.sum(axis=1, keepdims=True))
    noise, *columns = rng.standard_normal((4, rows), np.float32)
    batch = Batch(
        decisions.observations,
        np.arange(rows)[:, None].copy(),
        decisions.actions,
        decisions.masks,
        rng.integers(3, size=rows).astype(np.float32),
        decisions.log_probs + 0.3 * noise,
        *columns,
        discounts=rng.random(rows, np.float32),
        next_slots=rng.integers(rows, size=(rows, 1)),
        errors=np.zeros(rows, np.float32),
    )
    trained = engine.network(layout, flat)
    trained.freeze(flat[::-1].copy())
    optimize = engine.optimizer([(trained, loss) for loss in losses])
    figures = optimize(batch, order, [1e-3], Coefficients(0.1, 0.5, 0.2))
    engine.close()
    return trained.state(), figures, batch.errors


def compiled(threads):
    return lambda actions, scaling: CompiledEngine(actions, scaling, 0.5, team(threads))


@pytest.mark.parametrize("name", CASES)
def test_two_steps_equal_those_on_jaxs_own_gradient(name):
    order = np.random.default_rng(2).permutation(170).reshape(2, -1)
    assert can_compile(CASES[name][0])

    ours = fitted(compiled(2), CASES[name], 170, order)
    theirs = fitted(lambda *given: JaxEngine(*given, 0.5, on_gpu=False), CASES[name], 170, order)

    assert abs(theirs[0].mean).max() > 1e-3  # which is a tenth of the gradients
    np.testing.assert_allclose(ours[0].mean, theirs[0].mean, rtol=2e-3, atol=2e-6)
    np.testing.assert_allclose(ours[0].flat, theirs[0].flat, atol=5e-5)
    assert ours[1] == pytest.approx(theirs[1], rel=1e-3, abs=1e-5)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["ppo, stacked", "dqn, dueling", "ppo, per-device", "ppo, frames"])
def test_no_bit_depends_on_the_threads(name):
    order = np.random.default_rng(2).permutation(4200).reshape(2, -1)
    one, *more = (fitted(compiled(threads), CASES[name], 4200, order) for threads in (1, 2, 5))
    for other in more:
        np.testing.assert_equal(other, one)


@pytest.mark.parametrize("name", POLICIES | VALUES)
def test_the_best_actions_are_numpys(name):
    network, actions = (POLICIES | VALUES)[name]
    layout, scaling, flat, decisions = made_up(network, actions, 150)
    chosen = acted(compiled(1)(actions, scaling), layout, flat, decisions, Behaviour())
    outputs, legal = outputs_of(layout, scaling, flat, decisions), decisions.masks != 0
    np.testing.assert_allclose(chosen, actions.distribution.mode(np, outputs, legal), atol=1e-5)


@pytest.mark.parametrize("name", POLICIES)
def test_samples_have_the_distributions_probabilities(name):
    network, actions = POLICIES[name]
    layout, scaling, flat, decisions = made_up(network, actions, 4000)
    chosen = acted(compiled(1)(actions, scaling), layout, flat, decisions, Behaviour(sample=True))

    outputs, legal = outputs_of(layout, scaling, flat, decisions), decisions.masks != 0
    log_probs, entropies = actions.distribution.log_prob_and_entropy(
        np, outputs, legal, flat[layout.log_std], chosen
    )
    np.testing.assert_allclose(decisions.log_probs, log_probs, atol=1e-4)
    # Only samples of the distribution itself have its entropy as their mean surprise.
    assert -log_probs.mean() == pytest.approx(entropies.mean(), abs=0.06)


def test_exploring_takes_each_legal_action_equally_often():
    layout, scaling, flat, decisions = made_up(STACKED, THREE, 6000)
    decisions.observations[:], decisions.masks[:] = decisions.observations[0], (1, 0, 1)
    chosen = acted(compiled(1)(THREE, scaling), layout, flat, decisions, Behaviour(epsilon=0.4))
    assert np.sort(np.bincount(chosen) / 6000) == pytest.approx([0, 0.2, 0.8], abs=0.02)


@pytest.mark.parametrize("name", ["stacked", "priced", "gaussian"])
def test_each_member_of_a_population_acts_with_its_own_weights(name):
    network, actions = POLICIES[name]
    layout, scaling, _, decisions = made_up(network, actions, 20)
    members = np.random.default_rng(3).standard_normal((20, layout.size), np.float32)
    compiled(1)(actions, scaling).population(layout, members, decisions).act(0, 20)
    for k, member in enumerate(members):
        outputs = outputs_of(layout, scaling, member, decisions)[k]
        best = actions.distribution.mode(np, outputs, decisions.masks[k] != 0)
        np.testing.assert_allclose(decisions.actions[k], best, atol=1e-3)


def test_an_actor_that_is_its_own_critic_notes_its_values():
    layout, scaling, flat, decisions = made_up(PLANES, BOX, 150)
    acted(compiled(2)(BOX, scaling), layout, flat, decisions, Behaviour(sample=True))
    values = outputs_of(layout, scaling, flat, decisions)[:, -1]
    np.testing.assert_allclose(decisions.values, values, atol=1e-4)


def test_the_background_is_what_most_different_frames_show():
    background = np.random.default_rng(0).integers(200, size=GREY.inputs.shape, dtype=np.uint8)
    frames = np.tile(background, (16, 1, 1))
    frames[range(16), range(16), 5] += 51
    scaling = open_scaling(GREY)
    scaling.update(frames[[0] * 1000])  # every copy begins alike, with the sprite in one place
    scaling.update(frames)
    np.testing.assert_equal(scaling.weights["mean"], background)
