"""`device=auto`: whether a run is likely to be faster on a card. The limits are estimates."""

from contextlib import closing

from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.spaces import as_set
from pocketrl.policy import Interface, PocketError
from pocketrl.training.algorithms.a2c import A2CSettings
from pocketrl.training.algorithms.distill import DistillSettings
from pocketrl.training.algorithms.dqn import DQNSettings
from pocketrl.training.engines.gpu import sizing
from pocketrl.training.engines.jax.network import JAX_MULTIPLICATIONS
from pocketrl.training.engines.trainer import why_on_cpu
from pocketrl.training.networks import build_network, multiplications
from pocketrl.training.settings import Settings

LEAST_RUN = 3e11  # multiplications. A CPU does fewer in about the time of compiling for a card.
GRADIENT = 3  # passes through a network


def faster_device(factory: EnvFactory, algo: str, settings: Settings) -> str:
    """Return `gpu` if a run has enough work for a card, and there is one that can take it."""
    factory = factory.with_options({**settings.options, **settings.train_options})
    interface = factory.interface
    interface = as_set(interface) if settings.network == "per-device" else interface
    step = work(factory, interface, settings)
    if step * settings.envs < JAX_MULTIPLICATIONS or step * settings.steps < LEAST_RUN:
        return "cpu"
    try:
        sizing.require_room(factory, interface, algo, settings)
        if not why_on_cpu(factory, algo, settings):
            envs = factory.open_world(1, restart=True)
            with closing(envs):
                envs.launcher(())  # the run itself then finds the kernel compiled
    except PocketError:
        return "cpu"
    return "gpu"


def work(factory: EnvFactory, interface: Interface, settings: Settings) -> float:
    """Return the multiplications of acting and learning, for one step of one copy."""
    passes = 1.0
    if isinstance(settings, A2CSettings):
        passes += GRADIENT * getattr(settings, "epochs", 1)
        passes *= 1 if interface.inputs.has_images else 2  # for the critic
    if isinstance(settings, DQNSettings | DistillSettings):
        drawn = settings.updates * settings.batch / (settings.envs * settings.horizon)
        targets = 1 + settings.double if isinstance(settings, DQNSettings) else 0
        passes += drawn * (GRADIENT + targets)
    network = build_network(interface, settings)
    return passes * sizing.rows_of(factory, interface) * multiplications(network)
