import numpy as np

from pocketrl.device import sensors

BATTERY = {
    "sensors": [sensors.battery, sensors.hour, sensors.minute, sensors.brightness],
    "actions": ["brighten", "dim"],
}


def experience(agent):
    with agent.store.transaction():
        return agent.journal.experience()


def teach(agent, steps, scale=1.0, seed=0):
    """The fan is wanted above 25 degrees."""
    decisions = []
    for celsius in np.random.default_rng(seed).uniform(10, 40, steps):
        decisions.append(agent.decide(celsius=celsius))
        agent.reward(decisions[-1].id, scale * ((decisions[-1].action == "on") == (celsius > 25)))
    return decisions


def habits(agent):
    policy = agent.policy()
    return [policy.interface.actions.names[policy.act([celsius])] for celsius in (12, 20, 30, 38)]
