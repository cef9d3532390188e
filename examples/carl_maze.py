"""CARL's Algorithm 1: the device walks a maze, and the server plans (docs/guides/cloud.md).

python examples/carl_maze.py http://127.0.0.1:8750 TOKEN
"""

import sys

import gymnasium

import pocketrl.worlds  # noqa: F401
from pocketrl.device.link import Client, Cloud

env = gymnasium.make("pocketrl/maze-v0")
with Client(Cloud(*sys.argv[1:3]), states=(6, 9), actions=4) as cloud:
    for episode in range(1, 11):
        state, steps, over = env.reset()[0], 0, False
        while not over:
            action = cloud.egreedy(state, 0.1)
            next_state, reward, ended, cut_off, _ = env.step(action)
            cloud.update_model(state, action, next_state, reward, ended)  # also learns locally
            state, steps, over = next_state, steps + 1, ended or cut_off
        cloud.sync_policy()
        print(f"Episode {episode}: {steps} steps")
