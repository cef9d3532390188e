"""What learns without JAX: update rules, the experience record, and the learners of devices."""

from pocketrl.learning.catalog import LEARNERS
from pocketrl.learning.dqn import DQN
from pocketrl.learning.experience import Replay, Transitions, transition_dtype
from pocketrl.learning.exploration import EpsilonGreedy, Exploration, Situation, at_random
from pocketrl.learning.learner import Learner
from pocketrl.learning.model.learner import ModelBased
from pocketrl.learning.tabular import QLearning, Sarsa

__all__ = [
    "DQN",
    "LEARNERS",
    "EpsilonGreedy",
    "Exploration",
    "Learner",
    "ModelBased",
    "QLearning",
    "Replay",
    "Sarsa",
    "Situation",
    "Transitions",
    "at_random",
    "transition_dtype",
]
