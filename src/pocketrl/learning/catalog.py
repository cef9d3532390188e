"""The built-in learners by name, and which one an agent gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError, unknown
from pocketrl.learning.adapting import adapt, is_adaptable, is_table
from pocketrl.learning.dqn import DQN
from pocketrl.learning.fixed import FixedPolicy
from pocketrl.learning.layout import KINDS, Layout
from pocketrl.learning.learner import AppLearner, FullLearner
from pocketrl.learning.model.learner import ModelBased
from pocketrl.learning.tabular import QLearning, Sarsa
from pocketrl.policy import Interface, Policy

LEARNERS: dict[str, type[FullLearner]] = {
    each.kind: each for each in (ModelBased, DQN, QLearning, Sarsa)
}
WIDEST = 64  # readings or actions, beyond which a model costs more than it gives


def make_learner(
    choice: Any,
    settings: Mapping[str, Any],
    layout: Layout,
    origin: Policy | None = None,
    *,
    seed: int = 0,
    preferred: str = "",
) -> FullLearner:
    """Return a started learner. `choice` is a name, a class, a learner, or None for the default.

    The default is the `preferred` kind if that can serve. A policy that no learner can improve
    gives one that is `fixed`, and whose interface is that policy's.
    """
    interface = layout.interface
    if choice is None:
        choice = _default(settings, interface, origin, preferred)
    learner = _made(choice, settings)
    if origin and (why := _why_fixed(origin, learner)):
        learner, interface = (
            FixedPolicy(origin, why),
            Layout.of(origin).named_like(layout).interface,
        )
    elif interface.actions.kind not in learner.decides:
        raise PocketError(
            f"{learner.kind} chooses among named actions, not {KINDS[interface.actions.kind]}. "
            "Leave learner= out."
        )
    else:
        learner.origin = origin and adapt(origin, layout)
    learner.start(interface, np.random.default_rng(seed))
    return learner


def runs_as_shipped(policy: Policy) -> bool:
    """Whether an agent leaves a policy as it is unless asked: one from a policy gradient."""
    return policy.head != "values" and policy.training.get("algo") not in LEARNERS


def keywords(kind: type[FullLearner]) -> list[str]:
    return [name for name in kind.__init__.__kwdefaults__ or () if name != "origin"]


def _default(
    settings: Mapping[str, Any], interface: Interface, origin: Policy | None, preferred: str
) -> str:
    def serves(name: str) -> bool:
        kind = LEARNERS[name]
        starts = origin is None or kind.starts_from(origin)
        return starts and interface.actions.kind in kind.decides

    inputs = interface.inputs
    is_wide = (
        max(inputs.shape[-1], interface.actions.outputs, inputs.encoded_shape[-1] // 8) > WIDEST
    )
    order = [preferred] if preferred in LEARNERS else []
    order += [QLearning.kind] if origin and is_table(origin) else []
    order += [DQN.kind, ModelBased.kind] if settings or is_wide else [ModelBased.kind]
    able = [name for name in order if serves(name)] or order
    return next((name for name in able if settings.keys() <= {*keywords(LEARNERS[name])}), able[0])


def _made(choice: Any, settings: Mapping[str, Any]) -> FullLearner:
    if isinstance(choice, str):
        if choice.lower() not in LEARNERS:
            raise unknown("learner", choice, LEARNERS)
        choice = LEARNERS[choice.lower()]
        for name in settings.keys() - keywords(choice):
            raise unknown(f"setting of Agent or {choice.kind}", name, keywords(choice))
    if isinstance(choice, type):
        choice = choice(**settings)
    elif settings:
        raise PocketError(f"Pass {', '.join(settings)} to the learner itself, not to Agent.")
    if not isinstance(choice, FullLearner):
        return AppLearner(choice)
    if type(choice) not in LEARNERS.values():  # an app's subclass, which only that app can make
        choice.kind = type(choice).__name__
    return choice


def _why_fixed(origin: Policy, learner: FullLearner) -> str:
    if not is_adaptable(origin):
        return "it has a memory, stacks frames, or is not a plain dense network"
    if learner.starts_from(origin):
        return ""
    if origin.head != "values":
        algo = origin.training.get("algo", "a policy gradient")
        return f"it comes from {algo}, which gives {learner.kind} no action values"
    raise PocketError(
        f"{learner.kind} cannot start from this policy, which is a "
        f"{'table' if is_table(origin) else 'network'}. Leave learner= out."
    )
