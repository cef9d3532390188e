"""Learns a policy from a log alone, with the learner that a device uses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError, unknown
from pocketrl.learning.adapting import adapt
from pocketrl.learning.catalog import keywords
from pocketrl.learning.experience import everything_allowed
from pocketrl.learning.log import Log, counterfactual
from pocketrl.learning.model.learner import FEWEST, ModelBased
from pocketrl.policy import Policy


def learn_offline(
    log: Log, settings: Mapping[str, Any], origin: Policy | None = None, seed: int = 0
) -> Policy:
    """Return a policy that leaves `origin`, or else what was logged, only on the log's evidence."""
    interface, records, rng = log.layout.interface, log.records, np.random.default_rng(seed)
    for name in settings.keys() - keywords(ModelBased):
        raise unknown("setting", name, keywords(ModelBased))
    if len(records) < 2 * FEWEST:
        raise PocketError(
            f"The log has {len(records)} decisions with rewards, too few to learn from."
        )
    if origin:
        counterfactual(
            log, origin, "The policy to start from"
        )  # which refuses one that does not fit
        if not ModelBased.starts_from(origin):
            raise PocketError("Only a plain dense network can be improved from a log.")
    learner = ModelBased(**settings, origin=origin and adapt(origin, log.layout))
    learner.start(interface, rng)
    learner.study(records, rng)
    policy, facts = learner.policy(), {"labels": dict(log.layout.labels)}
    limited = (
        interface.actions.kind == "discrete"
        and (records["legal"] != everything_allowed(interface)).any()
    )
    return replace(
        policy, training={**policy.training, **facts, **({"masked": True} if limited else {})}
    )
