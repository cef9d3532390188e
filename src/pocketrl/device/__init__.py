"""An agent that lives on a device: it reads sensors, acts, learns, and survives any kill."""

from pocketrl.device import sensors
from pocketrl.device.actions import Range
from pocketrl.device.agent import Agent, Decision
from pocketrl.device.database import archive, erase
from pocketrl.device.sensor import MissingSensor, Sensor, SensorError, State
from pocketrl.learning import DQN, EpsilonGreedy, Learner, ModelBased, QLearning, Sarsa, Situation

__all__ = [
    "DQN",
    "Agent",
    "Decision",
    "EpsilonGreedy",
    "Learner",
    "MissingSensor",
    "ModelBased",
    "QLearning",
    "Range",
    "Sarsa",
    "Sensor",
    "SensorError",
    "Situation",
    "State",
    "archive",
    "erase",
    "sensors",
]
