"""`device=auto`: whether a run is likely to be faster on a card. The limits are estimates."""

from contextlib import closing
from typing import Any

from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.spaces import as_set
from pocketrl.policy import Interface, PocketError
from pocketrl.training.engine import JAX_MULTIPLICATIONS
from pocketrl.training.gpu import card, sizing
from pocketrl.training.networks import build_network, multiplications
from pocketrl.training.settings import A2CSettings, DistillSettings, DQNSettings, Settings

LEAST_RUN = 3e11  # multiplications. A CPU does fewer in about the time of compiling for a card.
GRADIENT = 3  # passes through a network


def faster_device(source: EnvFactory, algo: str, settings: Settings) -> str:
    """Return `gpu` if a run has enough work for a card, and there is one that can take it."""
    source = source.with_options({**settings.options, **settings.train_options})
    interface = source.interface
    interface = as_set(interface) if settings.network == "per-device" else interface
    step = work(source, interface, settings)
    if step * settings.envs < JAX_MULTIPLICATIONS or step * settings.steps < LEAST_RUN:
        return "cpu"
    try:
        sizing.require_room(source, interface, algo, settings)
        if not card.why_on_cpu(source, algo):
            envs: Any = source.open(1, restart=True)
            with closing(envs):
                envs.launcher(())  # the run itself then finds the kernel compiled
    except PocketError:
        return "cpu"
    return "gpu"


def work(source: EnvFactory, interface: Interface, settings: Settings) -> float:
    """Return the multiplications of acting and learning, for one step of one copy."""
    passes = 1.0
    if isinstance(settings, A2CSettings):
        passes += GRADIENT * getattr(settings, "epochs", 1)
        passes *= 1 if interface.inputs.kind == "image" else 2  # for the critic
    if isinstance(settings, DQNSettings | DistillSettings):
        drawn = settings.updates * settings.batch / (settings.envs * settings.horizon)
        targets = 1 + settings.double if isinstance(settings, DQNSettings) else 0
        passes += drawn * (GRADIENT + targets)
    network = build_network(interface, settings)
    return passes * sizing.rows_of(source, interface) * multiplications(network)
