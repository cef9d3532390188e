"""Agents that live side by side, each in its own copy of a small world, on virtual clocks."""

import gymnasium
import numpy as np

from pocketrl import Policy
from pocketrl.device import Sensor
from pocketrl.learning.catalog import make_learner
from pocketrl.learning.layout import Layout
from pocketrl.policy import Actions, Field, Inputs, Interface

DAY = 86_400
CLICKS = {
    "sensors": [Sensor("place", categories=3), Sensor("busy", low=0, high=1)],
    "actions": ["a", "b", "c"],
}
LAKE = {"sensors": [Sensor("cell", categories=16)], "actions": ["left", "down", "right", "up"]}


class Clicks(gymnasium.Env):
    """Three messages. The best depends on the readings, and for some users is the worst."""

    slots = 12

    def __init__(self, opposite=False):
        self.chances = np.array([0.1, 0.4, 0.7] if opposite else [0.7, 0.4, 0.1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.busy = self.np_random.integers(3), self.np_random.random()
        return np.array([self.place, self.busy]), {}

    def step(self, action):
        chance = np.roll(self.chances, self.place + (self.busy > 0.5))[action]
        clicked = float(self.np_random.random() < chance)
        return self.reset()[0], clicked, False, False, {"expected": chance}


def clicks_policy(chances=(0.7, 0.4, 0.1)):
    """Return the exact table for users who click with these chances."""
    fields = Field("place", categories=3), Field("busy", low=0, high=1)
    states = [(place, busy) for place in range(3) for busy in np.linspace(0, 1, 4)]
    values = [np.roll(chances, place + (busy > 0.5)) for place, busy in states]
    return table(fields, CLICKS["actions"], states, values, gamma=0, bins=3)


def lake_values(lake, gamma=0.99):
    values = np.zeros((16, 4))
    for _ in range(1000):
        for cell, action in np.ndindex(16, 4):
            values[cell, action] = sum(
                chance * (reward + gamma * values[after].max() * (not ended))
                for chance, after, reward, ended in lake.P[cell][action]
            )
    return values


def lake_policy():
    """Return the optimal table for slippery FrozenLake."""
    values = lake_values(gymnasium.make("FrozenLake-v1").unwrapped)
    return table((Field("cell", categories=16),), LAKE["actions"], np.arange(16)[:, None], values)


def lake_score(policy: Policy):
    """Return the exact chance of reaching the goal within the time limit."""
    lake, chances = gymnasium.make("FrozenLake-v1").unwrapped, np.zeros(16)
    ways = [lake.P[cell][action] for cell, action in enumerate(policy.act(np.arange(16)[:, None]))]
    for _ in range(100):
        chances = [sum(p * (r + chances[k] * (not end)) for p, k, r, end in way) for way in ways]
    return chances[0]


def table(fields, actions, states, values, **settings):
    layout = Layout(Interface(Inputs(fields), Actions(names=tuple(actions))))
    learner, values = make_learner("q-learning", settings, layout), np.array(values, float)
    cells = learner.table.grid.cells(np.array(states))
    learner.take({"cells": cells, "values": values, "tries": np.ones(values.shape, int)})
    return learner.policy()


class Life:
    """An agent in a world. `pay` changes what it is told of each reward.

    Attributes:
        rewards: Each day's list of the world's own rewards, or of their means where it tells those.
        releases: The fleet's versions that have acted, with 0 for the agent's own learner.
    """

    def __init__(self, agent, env, seed, *, daily=False, pay=lambda reward: reward):
        self.agent, self.env, self.daily, self.pay = agent, env, daily, pay
        self.slots, self.slot = getattr(env, "slots", 48), 0
        self.seen, self.is_resting = env.reset(seed=seed)[0], False
        self.rewards, self.releases = [], set()
        agent.clock = lambda: 10**9 + self.slot * DAY / self.slots

    def readings(self):
        names = (field.name for field in self.agent.interface.inputs.fields)
        return dict(zip(names, np.ravel(self.seen).tolist(), strict=False))

    def live(self, slots):
        """Decide so many times, and then train. A `daily` world has one episode a day."""
        agent = self.agent
        with agent.simulated(agent.clock, learn=True):
            for _ in range(slots):
                if self.slot % self.slots == 0:
                    self.rewards.append([])
                    self.is_resting = False
                if self.is_resting:
                    self.slot += 1
                else:
                    self._step()
            agent.train()

    def _step(self):
        agent = self.agent
        decision = agent.decide(self.readings())
        self.releases.add(agent.store.decision(decision.id).release)
        names = agent.interface.actions.names
        action = names.index(decision.action) if decision.action in names else decision.action
        self.seen, reward, ended, cut, info = self.env.step(action)
        self.slot += 1
        self.rewards[-1].append(info.get("expected", reward))
        agent.reward(decision, self.pay(float(reward)))
        if ended or cut:
            agent.end_episode(self.readings(), cut_off=not ended)
            self.seen, self.is_resting = self.env.reset()[0], self.daily

    def mean(self, days):
        """Return the mean reward of a step over the last days."""
        return np.mean(np.concatenate(self.rewards[-days:]))


def side_by_side(server, lives, days, syncs=12):
    """Let all live through the days together. After each round of syncs, the server learns."""
    for _ in range(round(days * syncs)):
        for life in lives:
            life.live(life.slots // syncs)
        if server:
            server.settle()
