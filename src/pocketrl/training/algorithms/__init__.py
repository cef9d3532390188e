"""One file of pure functions for each algorithm, and the layers that its settings come from.

From weakest to strongest, those are: the defaults in its file, `defaults.toml` for the kind of
environment, the world's own `settings`, and the user's.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import fields
from importlib.resources import files
from typing import Any

from pocketrl.base.errors import PocketError, unknown
from pocketrl.envs.factory import EnvFactory
from pocketrl.training.algorithms import a2c, distill, dqn, es, ppo, sac
from pocketrl.training.settings import Settings, check, checked

SETTINGS: dict[str, type[Settings]] = {
    "ppo": ppo.PPOSettings,
    "a2c": a2c.A2CSettings,
    "dqn": dqn.DQNSettings,
    "sac": sac.SACSettings,
    "es": es.ESSettings,
    "distill": distill.DistillSettings,
}


def choose_settings(
    factory: EnvFactory, algo: str | None, changes: Mapping[str, Any]
) -> tuple[str, Settings]:
    """Return the algorithm and its settings for a world, with the user's `changes`."""
    pixels = factory.interface.inputs.kind == "image"
    defaults = tomllib.loads((files("pocketrl.training") / "defaults.toml").read_text("utf-8"))
    layers = [defaults["compiled"]] if factory.compiled else []
    layers += [defaults["pixels"]] if pixels else []
    layers += [defaults["images"]] if factory.interface.inputs.has_images and not pixels else []
    actions = factory.interface.actions
    has_joints = actions.kind == "continuous" and actions.outputs > 1
    if has_joints and not (layers or factory.is_single or changes.get("memory")):
        layers = [defaults["joints"]]
    layers += [defaults["single"]] if factory.is_single else []
    for table in factory.rules.settings if factory.rules else ():
        layers.append(table.get("pixels", {}) if pixels else table)
    if changes.get("memory"):
        algo = algo or "ppo"
        layers = [defaults["memory"], *layers]
    algo = algo or ("sac" if _suits_sac(factory, changes) else None)
    algo = algo or next((each["algo"] for each in reversed(layers) if "algo" in each), "ppo")
    if algo not in SETTINGS:
        raise unknown("algorithm", algo, SETTINGS)
    values: dict[str, Any] = {"network_options": {}}
    for layer in layers:
        values.update({**layer.get("all", {}), **layer.get(algo, {})})
        values["network_options"].update(layer.get("network", {}))
    settings = build_settings(algo, {**values, **changes})
    if isinstance(settings, sac.SACSettings):
        plain = build_settings(algo, values)
        assert isinstance(plain, sac.SACSettings)
        fitted = sac.fitted(factory.interface, plain, settings)
        fitted["hidden"] = values.get("hidden", fitted["hidden"])
        settings = build_settings(algo, {**values, **fitted, **changes})
    return algo, settings


def _suits_sac(factory: EnvFactory, changes: Mapping[str, Any]) -> bool:
    """Whether there is one copy, whose steps are dear, and no setting that was meant for PPO."""
    ppos, sacs = ({each.name for each in fields(SETTINGS[algo])} for algo in ("ppo", "sac"))
    # A horizon means a rollout to PPO, unless a setting that only SAC has stands beside it.
    meant = ppos - sacs if changes.keys() & (sacs - ppos) else (ppos - sacs) | {"horizon"}
    is_for_ppo = changes.keys() & meant or changes.get("device") == "gpu"
    return factory.usage.single and not is_for_ppo and not sac.why_unsuited(factory.interface)


def build_settings(algo: str, values: Mapping[str, Any]) -> Settings:
    """Check `values`. Any that `network_options` holds may also be given by its own name."""
    values = dict(values)
    declared = check("network_options", values.get("network_options", {}), {})
    values["network_options"] = {
        name: check(name, values.pop(name, default), default) for name, default in declared.items()
    }
    settings = checked(SETTINGS[algo], algo, values)
    if settings.memory and algo != "ppo":
        raise PocketError(
            f"Only PPO trains a policy with a memory. Use --algo ppo, or give {algo} the last few "
            "observations in its place: --set stack=4"
        )
    return settings
