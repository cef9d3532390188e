"""SAC's compiled update against the paper's losses, written out and differentiated by JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

from pocketrl.compiled.team import team
from pocketrl.learning.losses import Batch
from pocketrl.policy import Actions, Field, Inputs, Network
from pocketrl.policy.flat import FlatLayout
from pocketrl.policy.layers import Dense, Flatten, Standardize
from pocketrl.training.algorithms import sac
from pocketrl.training.engines.compiled import CompiledEngine, soft_updates
from pocketrl.training.engines.compiled.squashed_actor import noise_at
from pocketrl.training.engines.scaling import Scaling

INPUTS = Inputs((Field("a", (5,)), Field("b", low=0, high=5)))
BOX = Actions("continuous", shape=(3,), low=(-1,) * 3, high=(1,) * 3)
LAYERS = (Standardize(), Flatten(2), Dense(21, "tanh"), Dense(40, "relu"), Dense(6))
ACTOR = Network(INPUTS, LAYERS, stack=2)
TEMPERATURE = 0.3


def updated(settings, threads=2):
    """Return the three networks after some updates, their weights before, and what they saw."""
    rng, rows = np.random.default_rng(0), settings.batch * settings.updates
    frames, scaling = rng.standard_normal((50, 6), np.float32), Scaling(ACTOR)
    scaling.update(frames * 1.5 + 0.2)
    engine = CompiledEngine(BOX, scaling, 1e9, team(threads))
    layouts = [FlatLayout(ACTOR), *[FlatLayout(sac.critic_for(ACTOR, settings, 3))] * 2]
    before = [0.1 * rng.standard_normal((2, each.size), np.float32) for each in layouts]
    networks = [engine.network(each, flats[0]) for each, flats in zip(layouts, before, strict=True)]
    for network, flats in zip(networks, before, strict=True):
        network.freeze(flats[1])
    batch = Batch(
        frames,
        slots=rng.integers(50, size=(rows, 2)),
        actions=rng.uniform(-1, 1, (rows, 3)).astype(np.float32),
        masks=np.zeros((rows, 0), np.uint8),
        weights=np.ones(rows, np.float32),
        rewards=rng.standard_normal(rows, np.float32),
        discounts=rng.random(rows, np.float32),
        next_slots=rng.integers(50, size=(rows, 2)),
    )
    temperature = np.array([np.log(TEMPERATURE), 0, 0])
    update = soft_updates.SoftUpdates(
        networks[0], networks[1:], temperature, batch, settings, engine.team
    )
    figures = update(7, settings.updates, 1e-3, 1e-3)
    return networks, before, batch, scaling, temperature, figures


@pytest.mark.parametrize("layer_norm, pessimism", [(False, 1.0), (True, 0.4)])
def test_the_gradients_are_those_of_the_papers_losses(monkeypatch, layer_norm, pessimism):
    noise = -0.7
    settings = sac.SACSettings(
        batch=150,
        updates=1,
        hidden=(33, 20),
        tau=0.25,
        layer_norm=layer_norm,
        max_grad_norm=1e9,
        pessimism=pessimism,
    )
    monkeypatch.setattr(soft_updates, "_normals", lambda: np.full(5000, noise, np.float32))
    networks, before, batch, scaling, temperature, figures = updated(settings)
    actor, critic = networks[0].layout, networks[1].layout

    def draw(flat, slots):
        outputs = ACTOR(jnp, actor.unpack(flat, scaling.weights), batch.frames[slots])
        std = jnp.exp(-1.5 + 3.5 * jnp.tanh(outputs[:, 3:]))
        action = jnp.tanh(sample := outputs[:, :3] + std * noise)
        density = norm.logpdf(sample, outputs[:, :3], std) - jnp.log(1 - action**2)
        return action, density.sum(axis=1)

    def q(flat, slots, action):
        state = Network(INPUTS, LAYERS[:2], 2)(jnp, [scaling.weights, {}], batch.frames[slots])
        x, (*hidden, last) = jnp.hstack([state, action]), critic.unpack(flat, {})
        for layer in hidden:
            x = x @ layer["w"] + layer["b"]
            x = jax.nn.relu(jax.nn.standardize(x) if layer_norm else x)
        return (x @ last["w"] + last["b"])[:, 0]

    def soft_value(flat, slots, which):
        action, log_prob = draw(flat, slots)
        both = jnp.stack([q(flats[which], slots, action) for flats in before[1:]])
        return both.mean(axis=0) - pessimism * both.std(axis=0) - TEMPERATURE * log_prob

    target = batch.rewards + batch.discounts * soft_value(before[0][0], batch.next_slots, 1)

    def critic_loss(flat):
        return 0.5 * ((q(flat, batch.slots, batch.actions) - target) ** 2).mean()

    losses = [lambda flat: -soft_value(flat, batch.slots, 0).mean(), critic_loss, critic_loss]
    for network, flats, loss in zip(networks, before, losses, strict=True):
        grad = jax.jit(jax.grad(loss))(flats[0])
        assert abs(grad).max() > 0.01
        np.testing.assert_allclose(10 * network.state().mean, grad, rtol=2e-3, atol=2e-5)
    for network, flats in zip(networks[1:], before[1:], strict=True):
        followed = 0.75 * flats[1] + 0.25 * network.state().flat
        np.testing.assert_allclose(network.frozen(), followed, atol=1e-6)
    entropy = -float(draw(before[0][0], batch.slots)[1].mean())
    assert figures["entropy"] == pytest.approx(entropy, rel=1e-4)
    squares = sum(float(critic_loss(flats[0])) for flats in before[1:])
    assert figures["value_loss"] == pytest.approx(squares, rel=1e-4)
    step = 1e-3 * np.sign(-3 - entropy)  # Adam's first, towards an entropy of -1 for each number
    assert temperature[0] == pytest.approx(np.log(TEMPERATURE) + step, abs=1e-5)


def test_no_bit_depends_on_the_threads():
    settings = sac.SACSettings(batch=300, updates=5, hidden=(64, 64))
    one, *more = ([each.state() for each in updated(settings, n)[0]] for n in (1, 2, 5))
    for other in more:
        np.testing.assert_equal(other, one)


@pytest.mark.parametrize("is_pink, alike", [(False, 0), (True, 5 / 7)])
def test_noise_is_standard_and_pink_noise_lasts(is_pink, alike):
    with np.errstate(over="ignore"):
        noise = np.array([[noise_at(k << 40, t, is_pink) for t in range(12)] for k in range(300)])
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.1)
    assert (noise[:, 1:] * noise[:, :-1]).mean() == pytest.approx(alike, abs=0.12)
