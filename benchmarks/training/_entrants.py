"""One run of one library, for `peers.py`: ENTRANT TASK SEED CAP_SECONDS LAUNCH_TIME.

A task is solved when the best actions reach its threshold on 16 episodes and again on 32 new
ones. Our clock includes those checks. The peers' clocks stop while they are checked.
"""

import sys
import tempfile
import time

from benchmarks import harness

SOLVED = {
    "cartpole": 475,
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "Pendulum-v1": -200,
    "LunarLander-v3": 200,
}
SPEED_SECONDS = 2.0


def fading(start):
    return lambda left: start * left


# PPO in RL Baselines3 Zoo: copies, budget, whether to normalise, and keywords.
ZOO = {
    "CartPole-v1": (8, 100_000, False, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
        "learning_rate": fading(0.001), "clip_range": fading(0.2),
    }),
    "Acrobot-v1": (16, 1_000_000, True, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}),
    "Pendulum-v1": (4, 100_000, False, {
        "n_steps": 1024, "gamma": 0.9, "learning_rate": 0.001, "use_sde": True,
        "sde_sample_freq": 4,
    }),
    "LunarLander-v3": (16, 1_000_000, False, {
        "n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01,
    }),
}  # fmt: skip
# rejax's published CartPole settings, and also ours, in case they suit it better.
REJAX = {
    "rejax": {
        "num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5,
        "learning_rate": 0.00075,
    },
    "rejax-ours": {
        "num_envs": 32, "num_steps": 32, "num_epochs": 6, "num_minibatches": 8,
        "learning_rate": 0.002,
    },
}  # fmt: skip
# Equal settings, in our words and in Stable-Baselines3's. `dqn` is its default, `dqn-wide` the
# Zoo's for CartPole. `pixels` is the Zoo's Atari batch, with each library's default network.
PLAIN_DQN = {"envs": 1, "double": False, "n_step": 1, "warmup": 100, "epsilon_start": 0.05}
SPEED = {
    "ppo": (
        {"envs": 1024, "horizon": 32, "epochs": 1, "minibatches": 8, "hidden": [64, 64]},
        {"n_steps": 32, "n_epochs": 1, "batch_size": 4096},
    ),
    "dqn": (
        {**PLAIN_DQN, "horizon": 4, "updates": 1, "batch": 32, "hidden": [64, 64]},
        {"train_freq": 4, "gradient_steps": 1, "batch_size": 32},
    ),
    "dqn-wide": (
        {**PLAIN_DQN, "horizon": 256, "updates": 128, "batch": 64, "hidden": [256, 256]},
        {"train_freq": 256, "gradient_steps": 128, "batch_size": 64},
    ),
    "pixels": (
        {"envs": 8, "horizon": 128, "epochs": 4, "minibatches": 4},
        {"n_steps": 128, "n_epochs": 4, "batch_size": 256},
    ),
}


def rate(advance):
    """Return the steps a second of `advance`, which returns the steps so far."""
    advance()
    first, start = advance(), time.perf_counter()
    while True:
        steps, spent = advance(), time.perf_counter() - start
        if spent > SPEED_SECONDS:
            return {"rate": (steps - first) / spent}


def pocketrl_solve(task, seed, cap, launched):
    import gc

    gc.set_threshold(100_000)  # as the `pocketrl` command does
    import pocketrl

    told = []

    def note(progress):
        told.append(time.time() - launched)
        return told[-1] < cap

    with tempfile.TemporaryDirectory() as out:
        run = pocketrl.train(task, seed=seed, until=SOLVED[task], out=out, callback=note)
    whole, unseen = time.time() - launched, run.scores[0]["return"]
    return {
        "seconds": told[-1],
        "capped": run.stopped_by != "until",
        "whole": whole,
        "unseen": unseen,
    }


def pocketrl_speed(task, seed):
    from pocketrl.envs.factory import EnvFactory

    algo, changes = "dqn" if "dqn" in task else "ppo", dict(SPEED[task][0])
    source = EnvFactory("cartpole")
    if task == "pixels":
        source = EnvFactory("zombie-1", {"obs_type": "grayscale"})
        changes.update(stack=4, hidden=[128], activation="relu")
    return pocketrl_rate(source, algo, changes, seed)


def pocketrl_rate(source, algo, changes, seed):
    from threadpoolctl import threadpool_limits

    from pocketrl.training.algorithms import build_settings
    from pocketrl.training.runs.plan import Plan
    from pocketrl.training.runs.session import Session

    settings = build_settings(algo, {**changes, "normalize": False})
    plan = Plan(world=source.name, algo=algo, settings=settings, seed=seed)
    trainer = Session(plan, source, None).trainer
    trainer.begin()

    def advance():
        goal = trainer.steps + 256
        while trainer.steps < goal:
            trainer.iterate(0.5)
        return trainer.steps

    with threadpool_limits(1, "blas"):
        return rate(advance)


def baselines_library(entrant, threads):
    import importlib

    import torch

    torch.set_num_threads(threads)  # one thread is the faster for small batches
    return importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[entrant])


def baselines_solve(entrant, task, seed, cap, launched):
    library = baselines_library(entrant, 1)
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    name = "CartPole-v1" if task == "cartpole" else task
    copies, budget, normalise, keywords = ZOO[name]

    def open_envs(count, seed, training):
        envs = make_vec_env(name, count, seed=seed)
        return VecNormalize(envs, training=training) if normalise else envs

    class Check(BaseCallback):
        paused, solved, next_steps, envs = 0.0, False, 1, None

        def _on_rollout_start(self):
            self.seconds = time.time() - launched - self.paused
            if self.model.num_timesteps >= self.next_steps:
                self.next_steps = 1.05 * self.model.num_timesteps
                self.envs = self.envs or open_envs(16, 10_000, False)
                sync_envs_normalization(self.training_env, self.envs)
                means = (evaluate_policy(self.model, self.envs, count)[0] for count in (16, 32))
                self.solved = all(mean >= SOLVED[task] for mean in means)
                self.paused = time.time() - launched - self.seconds

        def _on_step(self):
            return not self.solved and self.seconds < cap

    check = Check()
    library.PPO("MlpPolicy", open_envs(copies, seed, True), seed=seed, **keywords).learn(
        budget, check
    )
    return {"seconds": check.seconds, "capped": not check.solved}


def baselines_speed(entrant, task, seed, settings=None):
    import os

    library = baselines_library(entrant, os.cpu_count() if task in ("ppo", "pixels") else 1)
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    ours, keywords = settings or SPEED[task]
    if task == "pixels":
        import gymnasium

        import pocketrl.worlds  # noqa: F401

        def make():
            env = gymnasium.make("pocketrl/zombie-1-v0", obs_type="grayscale")
            return gymnasium.wrappers.ReshapeObservation(env, (84, 84, 1))

        envs = VecFrameStack(make_vec_env(make, ours["envs"]), 4)
        model = library.PPO("CnnPolicy", envs, seed=seed, **keywords)
    else:
        envs = make_vec_env("CartPole-v1", ours["envs"])
        keywords = {**keywords, "policy_kwargs": {"net_arch": ours["hidden"]}, "seed": seed}
        if task == "ppo":
            model = library.PPO("MlpPolicy", envs, **keywords)
        else:
            model = library.DQN("MlpPolicy", envs, exploration_fraction=1e-9, **keywords)
    return rate(lambda: model.learn(256, reset_num_timesteps=False).num_timesteps)


def rejax_start(seed, **keywords):
    import jax
    from rejax import PPO

    algo = PPO.create(
        env="CartPole-v1", agent_kwargs={"activation": "tanh"}, max_grad_norm=0.5, **keywords
    )
    state, iterate = (
        jax.jit(algo.init_state)(jax.random.PRNGKey(seed)),
        jax.jit(algo.train_iteration),
    )

    def states():
        nonlocal state
        while True:
            yield (state := jax.block_until_ready(iterate(state)))

    return algo, states()


def rejax_solve(entrant, seed, cap, launched):
    algo, states = rejax_start(seed, **REJAX[entrant])
    import jax
    from rejax.evaluate import evaluate

    @jax.jit
    def returns(state, key):
        def act(observation, key):
            law = algo.actor.apply(state.actor_ts.params, observation[None], method="_action_dist")
            return law.mode()[0]

        return evaluate(act, key, algo.env, algo.env_params, 48, 500)[1]

    paused = 0.0
    for count, state in enumerate(states):
        seconds = time.time() - launched - paused
        scores = returns(state, jax.random.PRNGKey(count))
        solved = min(scores[:16].mean(), scores[16:].mean()) >= SOLVED["cartpole"]
        if solved or seconds > cap:
            return {"seconds": seconds, "capped": not solved}
        paused = time.time() - launched - seconds


def rejax_speed(seed):
    _, states = rejax_start(seed, num_envs=1024, num_steps=32, num_epochs=1, num_minibatches=8)
    return rate(lambda: int(next(states).global_step))


def run(entrant, task, seed, cap, launched):
    if entrant == "pocketrl":
        return (
            pocketrl_solve(task, seed, cap, launched)
            if task in SOLVED
            else pocketrl_speed(task, seed)
        )
    if entrant in REJAX:
        return rejax_solve(entrant, seed, cap, launched) if task in SOLVED else rejax_speed(seed)
    if task in SOLVED:
        return baselines_solve(entrant, task, seed, cap, launched)
    return baselines_speed(entrant, task, seed)


if __name__ == "__main__":
    entrant, task, seed, cap, launched = sys.argv[1:]
    harness.reply(run(entrant, task, int(seed), float(cap), float(launched)))
