"""Rebuilds a policy for other sensors and actions, so that it chooses as before."""

from dataclasses import replace

import numpy as np

from pocketrl.learning.dense import is_trainable
from pocketrl.learning.layout import Layout, Translation
from pocketrl.policy import Inputs, Policy
from pocketrl.policy.layers import Dense, Dueling, LayerWeights, Standardize
from pocketrl.policy.table import Table


def is_table(policy: Policy) -> bool:
    return isinstance(policy.layers[0], Table)


def is_adaptable(policy: Policy) -> bool:
    return policy.stack == 1 and (is_table(policy) or is_trainable(policy.layers))


def adapt(policy: Policy, target: Layout, source: Layout | None = None) -> Policy:
    """Return a table or a dense policy, whose own layout is `source`, in the `target` layout.

    A new reading has no effect yet, and one that is gone counts as its mean. A new action is
    valued as the mean of the others, and a new range starts at its middle.
    """
    source = (source or Layout.of(policy)).named_like(target)
    if source == target:
        return replace(policy, interface=target.interface)
    translation = Translation(source, target)
    layers, weights = list(policy.layers), [dict(layer) for layer in policy.weights]
    if is_table(policy):
        weights[0] = _table(weights[0], translation)
        layers[0] = Table(target.interface.actions.outputs, nearest=True)
    else:
        dense = [k for k, layer in enumerate(layers) if isinstance(layer, Dense)]
        scaling = weights[0] if isinstance(layers[0], Standardize) else None
        _rewire_inputs(weights[dense[0]], scaling, translation)
        if target.interface.actions.kind != "set":
            last = weights[dense[-1]]
            _rewire_outputs(last, translation, int(isinstance(layers[-1], Dueling)))
            layers[dense[-1]] = replace(layers[dense[-1]], units=len(last["b"]))  # type: ignore[type-var]
    return replace(
        policy,
        interface=target.interface,
        layers=tuple(layers),
        weights=[{name: np.asarray(w, "f4") for name, w in layer.items()} for layer in weights],
        log_std=policy.log_std[translation.actions] if len(policy.log_std) else policy.log_std,
        training={**policy.training, "labels": dict(target.labels)},
    )


def _coding(inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each raw column's offset, scale, count of categories, and first encoded column."""
    offset, scale, categories = np.concatenate([field.coding() for field in inputs.fields]).T
    widths = np.maximum(categories, 1).astype(int)
    return offset, scale, categories.astype(int), widths.cumsum() - widths


def _encoded_matches(translation: Translation) -> list[tuple[int, int, float, float]]:
    """Return (old, new, gain, shift) for encoded columns where old = gain x new + shift."""
    inputs = translation.source.interface.inputs
    old_offset, old_scale, old_categories, old_first = _coding(inputs)
    old_offset = old_offset + (inputs.origin or 0)
    offset, scale, categories, first = _coding(translation.interface.inputs)
    matches = []
    for new, old in enumerate(translation.columns.tolist()):
        if old < 0 or bool(categories[new]) != bool(old_categories[old]):
            continue
        if not categories[new]:
            shift = (offset[new] - old_offset[old]) * old_scale[old]
            matches.append((old_first[old], first[new], old_scale[old] / scale[new], shift))
        for k in range(old_categories[old]):
            if (value := translation.category(new, int(old_offset[old]) + k)) is not None:
                matches.append((old_first[old] + k, first[new] + value - int(offset[new]), 1, 0))
    return matches


def _rewire_inputs(dense: LayerWeights, scaling: LayerWeights | None, way: Translation) -> None:
    matches = np.array(_encoded_matches(way)).reshape(-1, 4)
    (old, new), (gain, shift) = matches[:, :2].T.astype(int), matches[:, 2:].T
    width = way.interface.inputs.encoded_shape[-1]
    rows = np.zeros((width, dense["w"].shape[1]))
    if scaling:
        mean, scale = np.zeros(width), np.ones(width)
        mean[new], scale[new] = (scaling["mean"][old] - shift) / gain, scaling["scale"][old] * gain
        scaling.update(mean=mean, scale=scale)
        rows[new] = dense["w"][old]
    else:
        rows[new] = dense["w"][old] * gain[:, None]
        dense["b"] = dense["b"] + shift @ dense["w"][old]
        _, _, categories, first = _coding(way.source.interface.inputs)
        for start, count in zip(first, categories, strict=True):
            if count and not np.isin(np.arange(start, start + count), old).any():
                dense["b"] = dense["b"] + dense["w"][start : start + count].mean(axis=0)
    dense["w"] = rows


def _rewire_outputs(dense: LayerWeights, way: Translation, before: int) -> None:
    """The first `before` outputs are no action's."""
    both = np.vstack([dense["w"], dense["b"]]).astype(float)
    own, known = both[:, before:][:, way.actions], way.actions >= 0
    if way.interface.actions.kind == "continuous":
        old_centre, old_reach = way.source.interface.actions.centre_and_reach
        centre, reach = way.interface.actions.centre_and_reach
        own *= old_reach[way.actions] / reach
        own[-1] += (old_centre[way.actions] - centre) / reach
        own[:, ~known] = 0
    else:
        own[:, ~known] = own[:, known].mean(axis=1, keepdims=True)
        if before:  # the mean advantage, which a dueling head takes off, has moved
            both[:, 0] += own.mean(axis=1) - both[:, 1:].mean(axis=1)
    both = np.hstack([both[:, :before], own])
    dense.update(w=both[:-1], b=both[-1])


def _table(table: LayerWeights, way: Translation) -> LayerWeights:
    raw = decode(way.source.interface.inputs, table["keys"])
    values = table["values"][:, way.actions]
    worst = values[:, way.actions >= 0].min(axis=1, keepdims=True)
    values = np.where(way.actions < 0, worst - 1e-3 * np.abs(worst) - 1e-30, values)
    return {"keys": way.interface.inputs.encode(np, way.state(raw)), "values": values}


def decode(inputs: Inputs, encoded: np.ndarray) -> np.ndarray:
    """Undo `Inputs.encode`."""
    if (plan := inputs.encoding) is None:
        return encoded
    parts = np.where(plan.one_hot, encoded * plan.offset, encoded / plan.scale + plan.offset)
    return parts @ (plan.source[:, None] == np.arange(inputs.shape[-1]))
