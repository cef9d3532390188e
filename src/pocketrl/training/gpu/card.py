"""Finds the card, and decides how much of a run goes onto it."""

import shutil
from typing import Any

import jax

from pocketrl.base.errors import PocketError
from pocketrl.envs.factory import EnvFactory
from pocketrl.training.engine import start_jax

RESIDENT_TRAINERS = {
    "ppo": "gpu.actor_critic:ResidentActorCritic",
    "a2c": "gpu.actor_critic:ResidentActorCritic",
    "dqn": "gpu.dqn:ResidentDQN",
    "es": "gpu.es:ResidentES",
}
FED_TRAINERS = {  # whose worlds step on the CPU
    "ppo": "gpu.fed:FedActorCritic",
    "a2c": "gpu.fed:FedActorCritic",
    "dqn": "gpu.fed:FedDQN",
    "distill": "gpu.fed:FedDistillation",
    "es": "gpu.es:FedES",
}


def find_card() -> Any:
    """Return JAX's first GPU."""
    complaint = start_jax()
    try:
        return jax.devices("cuda")[0]
    except RuntimeError:
        # With no driver at all, JAX blames whichever of its libraries first needed one.
        said = f" JAX said: {complaint}" if complaint and shutil.which("nvidia-smi") else ""
        raise PocketError(
            "A GPU was asked for, but JAX finds none. Check that `nvidia-smi` lists a card and "
            'run pip install ".[gpu]" in pocketrl\'s folder, or use --set device=cpu.' + said
        ) from None


def card_bytes() -> int:
    """Return the memory that JAX may use on the card."""
    return find_card().memory_stats()["bytes_limit"]


def why_on_cpu(source: EnvFactory, algo: str) -> str:
    """Return why a run's worlds step on the CPU, or nothing where they can step on the card."""
    if not (source.rules and source.rules.portable):
        return f"{source.name} has no GPU kernel"
    return "" if algo in RESIDENT_TRAINERS else "the teacher reads their snapshots"


def describe(why: str) -> str:
    """Say where a run trains, given `why_on_cpu`."""
    worlds = f"its worlds stepped on the CPU, as {why}" if why else "so did its worlds"
    return f"The trainer ran on the GPU ({find_card().device_kind}), and {worlds}."
