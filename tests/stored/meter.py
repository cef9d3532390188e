"""The environment of the run in `v2/meter`, whose policy needs what format 2 added."""

import gymnasium
import numpy as np
from gymnasium import spaces

START = 1.8e9


class Meter(gymnasium.Env):
    """Pays for naming whether a timestamp is in the first or the second half of its minute."""

    observation_space = spaces.Dict(
        clock=spaces.Box(0, 2e9, (1,), np.float64),
        dials=spaces.MultiDiscrete([2, 5]),
        face=spaces.Box(0, 255, (16, 16), np.uint8),
    )
    action_space = spaces.MultiDiscrete([2], np.int8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.second = self.np_random.uniform(0, 60)
        return reading(self.second), {}

    def step(self, action):
        return reading(self.second), float(action[0] == (self.second > 30)), True, False, {}


def reading(second):
    face = np.zeros((16, 16), np.uint8)
    return {"clock": np.array([START + second]), "dials": np.array([1, 4]), "face": face}
