"""Trainers outside a run, and actors that follow a script."""

import numpy as np

from pocketrl.envs.factory import EnvFactory
from pocketrl.training.algorithms import build_settings
from pocketrl.training.engines.trainer import Task
from pocketrl.training.runs.session import TRAINERS


def begun(world, algo="ppo", options=None, **values):
    """Return a trainer that has finished any search."""
    factory = EnvFactory(world, options)
    task = Task(factory, factory.interface, algo, build_settings(algo, values), seed=0)
    trainer = TRAINERS[algo](task)
    trainer.begin()
    while trainer.is_preparing:
        trainer.iterate(0.0)
    return trainer


class Scripted:
    """An actor whose actions are `choose(observations)`."""

    def __init__(self, choose, decisions):
        self.choose, self.decisions = choose, decisions

    def prepare(self, behaviour, key):
        pass

    def act(self, first, last):
        self.decisions.actions[first:last, 0] = self.choose(self.decisions.observations[first:last])


def set_linear(trainer, table, bias=0):
    """Give an actor of one layer these weights."""
    layout, state = trainer.actor.layout, trainer.actor.state()
    flat = np.zeros_like(state.flat)
    (_, w), (_, b) = layout.slots.values()
    flat[w], flat[b] = np.ravel(table), bias
    trainer.actor.load(state._replace(flat=flat))
