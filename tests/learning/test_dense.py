import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from pocketrl.learning.dense import DenseNet, adam_step, is_trainable
from pocketrl.policy import Field, Inputs, Network
from pocketrl.policy.layers import Dense, Dueling, Flatten, Standardize

INPUTS = Inputs((Field("x", (2,), 0, 10), Field("kind", categories=3)))


@pytest.mark.parametrize(
    "layers",
    [
        (Dense(3),),
        (Dense(5, "relu"), Dense(3, "tanh")),
        (Dense(7, "tanh"), Dense(5, "relu"), Dense(3)),
        (Standardize(), Dense(6, "relu"), Dense(4), Dueling()),
    ],
)
def test_the_hand_written_gradient_is_jaxs(layers):
    rng, network = np.random.default_rng(0), Network(INPUTS, layers)
    net = DenseNet(network)
    flat = rng.normal(0, 0.5, net.size).astype("f4")
    raw = np.float32(np.c_[rng.uniform(0, 10, (9, 2)), rng.integers(3, size=9)])
    targets = rng.normal(size=(9, 3)).astype("f4")

    flow = net.forward(net.views(flat), INPUTS.encode(np, raw))
    ours = net.backward(net.views(flat), flow, flow[-1] - targets)

    loss = jax.jit(jax.grad(lambda w: 0.5 * ((network(jnp, w, raw) - targets) ** 2).sum()))
    theirs = net.flatten(loss(net.views(flat)))
    assert is_trainable(layers)
    np.testing.assert_allclose(ours[net.first_trained :], theirs[net.first_trained :], atol=1e-4)
    assert not ours[: net.first_trained].any()


def test_adam_is_optaxs():
    adam, moments = optax.scale_by_adam(), np.zeros((2, 5), "f4")
    state = adam.init(np.zeros(5, "f4"))
    for count, gradient in enumerate(np.random.default_rng(0).normal(size=(6, 5)).astype("f4"), 1):
        expected, state = adam.update(gradient, state)
        np.testing.assert_allclose(adam_step(moments, gradient, count), expected, atol=1e-4)


def test_other_networks_are_not_trainable():
    assert not is_trainable((Flatten(2), Dense(3)))
    assert not is_trainable((Dense(3, "relu"),))
