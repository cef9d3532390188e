"""Turns the arguments of `pocketrl.train` into a `Plan`, for a new run or a resumed one."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import load_policy
from pocketrl.policy import PocketError, Policy
from pocketrl.training.algorithms import build_settings, choose_settings
from pocketrl.training.runs.folder import Folder
from pocketrl.training.runs.plan import Plan, as_stored
from pocketrl.training.settings import Settings


@dataclass(frozen=True)
class Request:
    """What was asked for. `changes` are the settings, `steps` among them; None was not given."""

    algo: str | None
    changes: dict[str, Any]
    minutes: float | None
    until: float | None
    seed: int | None
    seeds: int | None
    start_from: Policy | str | os.PathLike[str] | None


class Planned(NamedTuple):
    """A plan, the world with all of its options, and the policy to start from."""

    plan: Plan
    factory: EnvFactory
    start: Policy | None
    seeds: int | None  # None for a lone run, even where that is one `seed-N` folder of several


def plan_anew(factory: EnvFactory, request: Request) -> Planned:
    factory.usage.single = request.changes.get("envs") == 1
    algo, start_from, start = request.algo, request.start_from, None
    if algo == "distill":
        start_from = start_from or "pretrained"
        _require_compiled(factory)
    if start_from is not None:
        start = start_from if isinstance(start_from, Policy) else load_policy(start_from, factory)
        if algo == "distill":
            factory = factory.with_options({"obs_type": "grayscale", "frameskip": start.frameskip})
        factory = factory.suiting(start)
        algo = algo or _algo_of(start)
    changes = request.changes
    if start and algo != "distill":
        changes = _with_memory_of(start, changes)
    algo, settings = choose_settings(factory, algo, changes)
    settings = _placed(factory, algo, settings)
    if settings.device == "gpu":
        from pocketrl.training.engines.gpu.sizing import scaled

        settings = scaled(factory, algo, settings, request.changes)
    by_time_alone = request.minutes and "steps" not in request.changes
    plan = Plan(
        world=factory.name,
        algo=algo,
        settings=settings,
        options=factory.options,
        seed=request.seed or 0,
        seeds=request.seeds,
        steps=None if by_time_alone else settings.steps,
        minutes=request.minutes,
        until=request.until,
        started_from=_label(start_from),
    )
    return Planned(plan, factory, start, plan.seeds)


def plan_resumed(factory: EnvFactory, request: Request, path: Path) -> Planned:
    """Take up the plan of the run or runs in `path`, with any new budget and device."""
    started = sorted(path.glob("seed-*"), key=lambda each: (len(each.name), each.name))
    first = Folder(started[0] if started else path)
    plan = first.read_plan()
    if request.seeds and not started:
        raise PocketError(f"{path} holds a single run. Resume it without --seeds.")
    settings = build_settings(plan.algo, {**asdict(plan.settings), **request.changes})
    factory.usage.single = settings.envs == 1
    _refuse_changes(first, plan, factory, request, settings)
    factory = factory.with_options(plan.options)
    is_unnamed = first.read_version() == 1 and settings.network == "auto"
    if is_unnamed and factory.with_options(settings.options).interface.inputs.kind == "image":
        settings = replace(settings, network="patches")  # which was the default then
    plan = replace(
        plan,
        settings=_placed(factory, plan.algo, settings),
        seeds=request.seeds or plan.seeds,
        steps=settings.steps if "steps" in request.changes else plan.steps,
        minutes=plan.minutes if request.minutes is None else request.minutes,
        until=plan.until if request.until is None else request.until,
    )
    start = Policy.load(first.start) if plan.started_from else None
    return Planned(plan, factory, start, plan.seeds if started else None)


def _refuse_changes(
    folder: Folder, plan: Plan, factory: EnvFactory, request: Request, settings: Settings
) -> None:
    compared = {
        "world": (plan.world, factory.name),
        "algo": (plan.algo, request.algo),
        "seed": (plan.seed, request.seed),
        "--from": (plan.started_from, _label(request.start_from)),
    }
    for name, value in asdict(settings).items():
        if name not in ("steps", "device"):
            compared[name] = getattr(plan.settings, name), value
    for name, value in factory.options.items():
        compared[f"option {name}"] = plan.options.get(name), as_stored(value)
    for name, (old, new) in compared.items():
        if new is not None and new != old:
            raise PocketError(
                f"{folder.path} was started with {name} {old!r}, not {new!r}. A resumed run may "
                "change only its budget and device; to change more, start a new one with --from."
            )


def _with_memory_of(start: Policy, changes: dict[str, Any]) -> dict[str, Any]:
    """A run keeps the network that it starts from, and so its memory."""
    if changes.get("memory", start.memory) != start.memory:
        raise PocketError(
            f"The policy to start from has memory={start.memory}, which cannot be changed to "
            f"{changes['memory']!r}. Leave out the setting, or --from."
        )
    return {**changes, "memory": start.memory}


def _label(start_from: Policy | str | os.PathLike[str] | None) -> str | None:
    if isinstance(start_from, Policy):
        return "a Policy"
    return os.fspath(start_from) if start_from else None


def _placed(factory: EnvFactory, algo: str, settings: Settings) -> Settings:
    """Settle `device=auto`, so that a run's folder records where it trained."""
    if settings.device != "auto":
        return settings
    if algo == "sac":
        return replace(settings, device="cpu")
    from pocketrl.training.engines.gpu.choosing import faster_device

    return replace(settings, device=faster_device(factory, algo, settings))


def _require_compiled(factory: EnvFactory) -> None:
    if not factory.compiled:
        raise PocketError(
            f"Distillation needs a pocketrl world, with features and a picture, and {factory.name} "
            "is not one. Use --algo ppo."
        )


def _algo_of(policy: Policy) -> str | None:
    """Return the algorithm that carries on from a policy. A pupil goes on without its teacher."""
    algo = policy.training.get("algo") or ("dqn" if policy.head == "values" else None)
    return None if algo == "distill" else algo
