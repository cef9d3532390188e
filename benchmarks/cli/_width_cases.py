"""The cases of `width.py`."""

from typing import NamedTuple

LARGER = 10  # times the usual size


class Case(NamedTuple):
    command: str  # `pocketrl ...`, or a function of _width_calls.py; {n} is the size
    small: int = 1
    usual: int = 0  # none, where there is no input to grow
    unit: str = ""
    given: str = ""  # the function of _width_calls.py that writes its input
    after: str = ""  # a case whose compiled code it starts with, even when cold

    def sizes(self):
        larger = {"usual": self.usual, "large": LARGER * self.usual} if self.usual else {}
        return {"small": self.small, **larger}


def agent(words):
    return Case(f"pocketrl agent {words}", 100, 2000, "decisions", "store")


def fleet(words):
    return Case(f"pocketrl fleet {words}", 1, 30, "devices", "database")


def train(words, *sizes, **more):
    return Case(f"pocketrl train {words} --steps {{n}}", *sizes, "steps", **more)


def log(words, given="log_files", usual=10_000):
    return Case(f"pocketrl {words}", 100, usual, "decisions", given)


def export(file):
    return Case(f"pocketrl export policy.npz {file}", 1000, 300_000, "weights", "policy_file")


DEW, PPO, RUN = "eval dew-120", "train cartpole", "dew run"
CASES = {
    "--version": Case("pocketrl --version"),
    "--help": Case("pocketrl --help"),
    "worlds": Case("pocketrl worlds"),
    PPO: train("cartpole", 1000, 100_000),
    "train CartPole-v1": train("CartPole-v1", 1000, 20_000, after=PPO),
    "train --algo a2c": train("cartpole --algo a2c", 1000, 100_000, after=PPO),
    "train --algo dqn": train("cartpole --algo dqn", 2000, 10_000, after=PPO),
    "train --algo sac": train("pendulum --algo sac", 1000, 4000, after=PPO),
    "train --algo es": train("cartpole --algo es", 1000, 100_000, after=PPO),
    "train, envs=1": train("Pendulum-v1 --set envs=1", 200, 1000, after=PPO),
    "train, memory": train("cartpole --set memory=32", 1000, 20_000, after=PPO),
    "train parking-1": Case("pocketrl train parking-1", after=PPO),
    "train, pixels": train(
        "parking-1 --option obs_type=grayscale --set search=0", 5000, 30_000, after=PPO
    ),
    "train, a log": log("train log.csv"),
    "train --seeds": Case(
        "pocketrl train cartpole --steps 1000 --seeds {n}", 1, 2, "seeds", after=PPO
    ),
    "train --resume": Case(
        "pocketrl train cartpole --resume --out runs/0 --steps 2000", given="runs", after=PPO
    ),
    DEW: Case("pocketrl eval dew-120 pretrained greedy --episodes {n}", 1, 10, "episodes"),
    "train dew-120": train("dew-120", 25_000, 200_000, after=DEW),
    "eval, dew jobs": Case(
        "pocketrl eval jobs.toml pretrained rr bpa greedy --episodes 1 --jobs out.csv",
        10,
        5000,
        "jobs",
        "job_file",
        DEW,
    ),
    "eval, dew devices": Case(
        "pocketrl eval devices.toml pretrained greedy --episodes 2",
        2,
        120,
        "devices",
        "device_file",
        DEW,
    ),
    "eval, planned": Case(
        "pocketrl eval jobs.toml planned --episodes 1", 10, 200, "jobs", "job_file", DEW
    ),
    "eval --vary": Case(
        "pocketrl eval pendulum pretrained --vary mass=0.5:1.5:{n} --plot a.png",
        2,
        5,
        "values",
        after=PPO,
    ),
    "eval, a .csv log": log("eval log.csv policy.npz"),
    "eval, a .jsonl log": log("eval log.jsonl policy.npz"),
    "eval, an agent's store": log("eval fan policy.npz", "store", 2000),
    "eval zombie-1": Case(
        "pocketrl eval zombie-1 pretrained random --episodes {n}", 1, 100, "episodes"
    ),
    "eval CartPole-v1": Case(
        "pocketrl eval CartPole-v1 random --episodes {n}", 1, 1000, "episodes"
    ),
    "report": Case("pocketrl report runs", 2, 20, "runs", "runs"),
    "play --record": Case(
        "pocketrl play zombie-1 --policy pretrained --record a.gif --option time_limit={n}",
        5,
        100,
        "frames",
        after="eval zombie-1",
    ),
    "export, ONNX": export("a.onnx"),
    "export, Core ML": export("a.mlmodel"),
    "export, C": export("a.h"),
    "export, flat": export("a.bin"),
    "export --int8": Case("pocketrl export pendulum a.h --int8", after=PPO),
    "export --int8, weights": export("a.h --int8 --calibrate log.csv"),
    "export --int8, a log": log("export policy.npz a.h --int8 --calibrate log.csv"),
    "sweep": Case("pocketrl sweep sweep.toml --cores 1", 1, 2, "runs", "sweep_file", PPO),
    "agent list": agent("list"),
    "agent status": agent("status fan"),
    "agent plot": agent("plot fan"),
    "agent plot FILE": agent("plot fan a.png"),
    "agent export": agent("export fan a.csv"),
    "agent archive": agent("archive fan"),
    "agent erase": agent("erase fan --yes"),
    "agent sensors": Case("pocketrl agent sensors"),
    RUN: Case(
        "pocketrl dew run jobs.csv --out out --cores 1 -- echo {{id}}", 1, 100, "jobs", "job_file"
    ),
    "dew scheduler, dew worker": Case("cluster", 1, 100, "jobs", "job_file", RUN),
    "dew certs": Case("pocketrl dew certs certs"),
    "dew serve": Case("wire {n}", 10, 1500, "jobs", "cnf_file", DEW),
    "dew tables": Case("pocketrl dew tables --sets 1", after=DEW),
    "serve": Case("serving {n}", 10, 300, "steps"),
    "serve, the status page": Case("status_page", 1, 30, "devices", "database"),
    "fleet create": fleet("create other --mode shared"),
    "fleet token": fleet("token all new"),
    "fleet revoke": fleet("revoke all 0"),
    "fleet viewer": fleet("viewer me"),
    "fleet list": fleet("list all"),
    "fleet versions": fleet("versions all"),
    "fleet export": fleet("export all a.npz"),
    "fleet release": fleet("release all 1"),
    "fleet hold": fleet("hold all"),
    "fleet comparisons": fleet("comparisons all"),
    "fleet rollback": fleet("rollback all 1 --yes"),
    "fleet forget": fleet("forget all 0 --yes"),
    "fleet delete": fleet("delete all --yes"),
    "train()": Case("training {n}", 1000, 100_000, "steps", after=PPO),
    "evaluate(), Comparison": Case("evaluating {n}", 2, 1000, "episodes", after=PPO),
    "evaluate_across(), plot_scores()": Case("varying {n}", 2, 100, "episodes"),
    "report_runs()": Case("reporting", 2, 20, "runs", "runs"),
    "export()": Case("exporting", 1000, 300_000, "weights", "policy_file"),
    "sweep.run()": Case("sweeping", given="sweep_file", after=PPO),
    "simulate()": Case("simulating {n}", 1, 10, "days"),
    "Policy.load, save": Case("loading", 1000, 300_000, "weights", "policy_file"),
    "Policy.act": Case("acting {n}", 1, 10_000, "calls"),
    "Policy.act, memory": Case("acting {n} 64", 1, 2000, "calls"),
    "Policy.act, a batch": Case("acting_at_once {n}", 1, 100_000, "rows"),
    "Agent.decide, reward": Case("store {n}", 1, 200, "decisions"),
    "Agent.train": Case("learning model", 100, 2000, "decisions", "store"),
    "Agent.train, dqn": Case("learning dqn", 100, 2000, "decisions", "store"),
    "Agent.train, tables": Case("learning q-learning sarsa", 100, 2000, "decisions", "store"),
    "Agent, other calls": Case("living", 100, 2000, "decisions", "store"),
    "Agent, a Range": Case("heating {n}", 20, 200, "decisions"),
    "Agent, items": Case("picking {n}", 20, 200, "decisions"),
    "Agent, a shared fleet": Case("joining shared {n}", 20, 200, "decisions"),
    "Agent, a federated fleet": Case("joining federated {n}", 20, 200, "decisions"),
    "Learner, Replay": Case("own_learner {n}", 100, 10_000, "steps"),
    "Client, offline": Case("offline {n}", 10, 300, "steps"),
    "DewExecutor, dew": Case("executing {n}", 1, 300, "jobs", after=RUN),
    "World, register": Case("own_world {n}", 1, 1000, "steps of 1,024"),
    "gymnasium.make": Case("stepping {n}", 1, 20_000, "steps", after="eval zombie-1"),
}
