"""Tasks of the kind that app and IoT developers bring. Each lets a new agent live, and scores it.

Scores include exploration. The agent trains every two hours, as `Agent.run` does.
"""

import heapq
import math
import time

import numpy as np

from pocketrl.device import Agent, Range, Sensor, sensors

HOUR, DAY, SLOTS = 3600, 86_400, 48
SET_POINTS = [str(degrees) for degrees in range(16, 25)]


class App:
    """An agent on a virtual clock, which keeps the time that deciding and training take."""

    def __init__(self, seed, **options):
        self.now = self.start = time.mktime((2027, 1, 4, 0, 0, 0, 0, 0, -1))
        self.deciding = self.training = self.decisions = 0
        self._train_at = self.now
        usual = {"store": ":memory:", "train_on_battery": True, "clock": lambda: self.now}
        self.agent = Agent("benchmark", seed=seed, **{**usual, **options})

    def decide(self, **readings):
        start = time.process_time()
        decision = self.agent.decide(**readings)
        self.deciding += time.process_time() - start
        self.decisions += 1
        return decision

    def wait(self, seconds):
        self.now += seconds
        if self.now >= self._train_at:
            start, self._train_at = time.process_time(), self.now + 2 * HOUR
            self.agent.train()
            self.training += time.process_time() - start

    @property
    def days(self):
        return (self.now - self.start) / DAY


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class House:
    """Underfloor heating, with a dear evening and people who are home twice a day."""

    def __init__(self, seed):
        self.rng, self.room, self.slab, self.slot = np.random.default_rng(seed), 20.0, 24.0, 0

    @property
    def forced(self):
        """1 if only the most heat is safe, -1 if only the least, and otherwise 0."""
        ahead = self.room + 0.45 * (self.slab - self.room - 4.5)
        return 1 if min(self.room, ahead) < 17 else -1 if max(self.room, ahead) > 24 else 0

    def power(self, set_point):
        pull = 0.8 * (set_point - self.room) + 0.33 - 0.12 * (self.slab - self.room - 5)
        return min(max(pull, 0), 1)

    def step(self, power):
        hour, lead = self.slot / 2, self.slab - self.room
        outside = 5 - 4 * math.cos(2 * math.pi * (hour - 3) / 24)
        self.slab += 1.5 * power - 0.10 * lead
        self.room += 0.16 * lead - 0.05 * (self.room - outside) + self.rng.normal(0, 0.08)
        self.slot = (self.slot + 1) % SLOTS
        price = 0.10 if hour < 6 else 0.45 if 16 <= hour < 21 else 0.25
        home = 13 <= self.slot < 17 or 34 <= self.slot < 46
        return 2 * price * power + 0.25 * home * max(abs(self.room - 21) - 0.5, 0)


def timetable(hour):
    return 21 if 4 <= hour < 8 or 14 <= hour < 22 else 18


def thermostat_options(control):
    actions = {
        "on_off": ["off", "on"],
        "set_points": SET_POINTS,
        "range": Range("set_point", 16, 24),
    }
    own = [Sensor("room", low=10, high=30), Sensor("slab", low=10, high=40), sensors.hour]
    return {"sensors": own, "actions": actions[control]}


def thermostat(seed, control="on_off", days=30, apprentice=False, **options):
    """Return the cost of each day."""
    options = {**thermostat_options(control), **options}
    ends = (16, 24) if control == "range" else (options["actions"][0], options["actions"][-1])
    if apprentice:
        options["apprentice"] = lambda state: type(ends[0])(timetable(state.hour))
    app, house, costs = App(seed, **options), House(seed), np.zeros(days)
    for slot in range(days * SLOTS):
        allowed = ends[house.forced > 0] if house.forced else None
        decision = app.decide(room=house.room, slab=house.slab, allowed=allowed)
        action = decision.action
        cost = house.step(action == "on" if control == "on_off" else house.power(float(action)))
        app.agent.reward(decision, -cost)
        costs[slot // SLOTS] += cost
        app.wait(HOUR / 2)
    return costs, app


class Messages:
    """Ten messages, and users with 16 readings."""

    def __init__(self, seed, decisions=8000):
        rng = np.random.default_rng([seed, 1])
        weights = rng.normal(size=(10, 16)) * (rng.random((10, 16)) < 0.3)
        weights[:, 10:] /= 2
        self.users = np.hstack(
            [rng.uniform(-1, 1, (decisions, 10)), rng.integers(2, size=(decisions, 6))]
        )
        self.chances = sigmoid(self.users @ weights.T - 2.6 + rng.normal(0, 0.3, 10))
        self.luck, self.delays = rng.random(decisions), np.minimum(rng.exponential(2, decisions), 6)


def messages(seed, **options):
    """Return the expected clicks. Each comes up to six hours late, and only clicks are told."""
    task, names = Messages(seed), [f"message {k}" for k in range(10)]
    own = [Sensor("taste", low=-1, high=1, size=10), Sensor("flags", low=0, high=1, size=6)]
    app = App(seed, sensors=own, actions=names, reward_wait=6 * HOUR, **options)
    clicks, coming = 0.0, []
    for user, chances, luck, delay in zip(
        task.users, task.chances, task.luck, task.delays, strict=True
    ):
        while coming and coming[0][0] <= app.now:
            app.agent.reward(heapq.heappop(coming)[1], 1)
        decision = app.decide(taste=user[:10], flags=user[10:])
        clicks += (chance := chances[names.index(decision.action)])
        if luck < chance:
            heapq.heappush(coming, (app.now + delay * HOUR - 60, decision.id))
        app.wait(60)
    return clicks, app


class Catalogue:
    """64 items of 4 readings, 8 of them live at a time, and users with 10 readings."""

    def __init__(self, seed, decisions=7000):
        rng = np.random.default_rng([seed, 2])
        self.topics, mixing = rng.normal(0, 0.7, (64, 4)), rng.normal(0, 0.7, (10, 4))
        self.users, self.luck = rng.uniform(-1, 1, (decisions, 10)), rng.random(decisions)
        self.live = np.arange(decisions)[:, None] // 125 + np.arange(8)
        self.chances = np.take_along_axis(
            sigmoid(self.users @ mixing @ self.topics.T - 2.4), self.live, 1
        )


def items(seed, **options):
    """Return the expected clicks."""
    task, clicks = Catalogue(seed), 0.0
    own = {"sensors": [Sensor("taste", low=-1, high=1, size=10)]}
    app = App(seed, **own, items=[Sensor("topic", low=-2, high=2, size=4)], **options)
    for user, live, chances, luck in zip(
        task.users, task.live, task.chances, task.luck, strict=True
    ):
        decision = app.decide(
            taste=user, items={k: {"topic": task.topics[k]} for k in live.tolist()}
        )
        clicks += (chance := chances[decision.action - live[0]])
        app.agent.reward(decision, float(luck < chance))
        app.wait(60)
    return clicks, app


def bandit(seed, days, read, pay, **options):
    """Return each day's mean expected reward. `pay` gives the chance of a click."""
    app, rng, paid = App(seed, **options), np.random.default_rng([seed, 3]), np.zeros(days)
    for slot in range(days * SLOTS):
        readings = read(rng, slot)
        decision = app.decide(**readings)
        chance = pay(readings, decision.action, slot // SLOTS)
        app.agent.reward(decision, float(rng.random() < chance))
        paid[slot // SLOTS] += chance / SLOTS
        app.wait(HOUR / 2)
    return paid, app


def changing_user(seed, **options):
    """Return the share of right actions in the ten days after the other one begins to pay."""
    paid, app = bandit(
        seed,
        70,
        lambda rng, slot: {"noise": rng.random()},
        lambda readings, action, day: float((action == "b") == (day >= 60)),
        sensors=[Sensor("noise", low=0, high=1)],
        actions=["a", "b"],
        **options,
    )
    return paid[60:].mean(), app
