"""Further tasks. Each returns the mean reward of a decision in its last part.

With `rule=True` a hand rule chooses, or the best action where that is known.
"""

import math

import numpy as np

from benchmarks.device._tasks import HOUR, App
from pocketrl.device import Range, Sensor, sensors


def live(app, steps, first_scored, read, act, rule, every=HOUR / 2):
    """`read()` gives readings, and `act(action)` a reward and its expected value."""
    expected = []
    for _ in range(steps):
        readings = read()
        decision = None if rule else app.decide(**readings)
        reward, mean = act(rule(**readings) if rule else decision.action)
        if decision:
            app.agent.reward(decision, reward)
        expected.append(mean)
        app.wait(every)
    return float(np.mean(expected[first_scored:]))


def stock(seed, rule=False, **options):
    """Order 0, 3 or 6 for a shelf of 12. A sale pays 1; a delivery costs 1.5, and storage 0.05."""
    rng, shelf = np.random.default_rng(seed), [6]
    app = App(seed, sensors=[Sensor("shelf", low=0, high=12)], actions=["0", "3", "6"], **options)

    def act(order):
        held = min(shelf[0] + int(order), 12)
        sold = min(rng.poisson(2), held)
        shelf[0] = held - sold
        reward = sold - 1.5 * (order != "0") - 0.05 * shelf[0]
        return reward, reward

    hand = rule and (lambda shelf: "6" if shelf < 2 else "0")
    return live(app, 960, 336, lambda: {"shelf": shelf[0]}, act, hand)


def watering(seed, rule=False, **options):
    """Keep soil between 40 and 60 with up to 2 litres. It dries by day, and its probe may fail."""
    rng, soil = np.random.default_rng(seed), [50.0]
    probe = Sensor("soil", low=0, high=100, optional=True)
    app = App(seed, sensors=[probe, sensors.hour], actions=Range("litres", 0, 2), **options)

    def act(litres):
        sun = max(math.sin((app.days % 1 - 0.25) * math.tau), 0)
        soil[0] += 6 * litres * (1 - sun / 2) - soil[0] * (0.01 + 0.05 * sun) + rng.normal(0, 0.5)
        reward = -0.3 * litres - 0.1 * max(abs(soil[0] - 50) - 10, 0)
        return reward, reward

    hand = rule and (lambda soil: 0.0 if soil is None or soil > 43 else 0.7)
    return live(app, 960, 336, lambda: {"soil": soil[0] if rng.random() > 0.1 else None}, act, hand)


def volume(seed, rule=False, **options):
    """A listener is content near a volume that hangs on the place and the noise, and says so."""
    rng, now = np.random.default_rng(seed), {}
    own = [Sensor("place", categories=["home", "bus", "gym"]), Sensor("noise", low=30, high=90)]
    app = App(seed, sensors=own, actions=Range("volume", 0, 1), **options)

    def wanted(place, noise):
        return {"home": 0.1, "bus": 0.2, "gym": 0.45}[place] + (noise - 30) / 120

    def read():
        now.update(place=str(rng.choice(["home", "bus", "gym"])), noise=rng.uniform(30, 90))
        return now

    def act(level):
        chance = math.exp(-(((level - wanted(**now)) / 0.2) ** 2))
        return float(rng.random() < chance), chance

    return live(app, 960, 336, read, act, rule and wanted)


def new_job(seed, rule=False, **options):
    """Three reminders, which a user answers by chance. On day 20 two of them trade places."""
    rng, now, names = np.random.default_rng(seed), {}, ["chime", "buzz", "banner"]
    app = App(seed, sensors=[Sensor("busy", low=0, high=1)], actions=names, **options)

    def chances(busy):
        usual = [0.6, 0.3, 0.2] if busy < 0.5 else [0.2, 0.3, 0.5]
        return usual[::-1] if app.days >= 20 else usual

    def read():
        now.update(busy=rng.random())
        return now

    def act(name):
        chance = chances(**now)[names.index(name)]
        return float(rng.random() < chance), chance

    best = rule and (lambda busy: names[np.argmax(chances(busy))])
    return live(app, 1440, 960, read, act, best)


TASKS = {
    "Stock on a shelf": stock,
    "Watering, by a `Range`, with a probe that fails": watering,
    "A listener's volume, by a `Range`": volume,
    "Reminders, in the ten days after a new job": new_job,
}
