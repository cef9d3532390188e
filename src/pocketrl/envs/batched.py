"""`BatchedEnv`: any `VectorEnv` as trainers and evaluation need it.

It packs observations into arrays, stacks frames, finds masks and last observations in either
auto-reset mode, adds up episodes, and stops at the first value that would poison learning.
"""

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from pocketrl.envs.conventions import MOST_FIGURES
from pocketrl.envs.protocols import SupportsCells, SupportsSnapshots
from pocketrl.policy import Interface, PocketError
from pocketrl.policy.distributions import Gaussian
from pocketrl.policy.history import first_frames, push_frames

RECENT_EPISODES = 100


class Ended(NamedTuple):
    """The episodes that a step ended, with what each showed last."""

    rows: np.ndarray
    terminated: np.ndarray  # false for a cut-off, after which there was more to earn
    observations: np.ndarray
    masks: np.ndarray | None
    returns: np.ndarray
    info: dict[str, Any]  # for all copies

    @property
    def won(self) -> np.ndarray:
        if "is_success" not in self.info:
            return np.zeros(len(self.rows), bool)
        return np.asarray(self.info["is_success"], bool)[self.rows]


class Step(NamedTuple):
    rewards: np.ndarray
    ended: Ended | None
    filler: np.ndarray | None  # rows that only reset (next-step auto-reset): not experience
    fresh: np.ndarray | None  # rows whose observation now opens an episode


class BatchedEnv:
    """`observations` and `masks` are those to act on; they last only until the next step."""

    observations: np.ndarray
    masks: np.ndarray | None
    _raw: Any

    def __init__(self, envs: VectorEnv, interface: Interface, stack: int = 1) -> None:
        self.envs, self.interface, self.stack, self.count = envs, interface, stack, envs.num_envs
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.steps = self.episodes = 0
        self.gave_masks = False  # beside its observations
        self.figures: dict[str, deque[float]] = {}  # from the `info` of recent episodes' ends
        self.returns = np.zeros(self.count)
        self._waiting: np.ndarray | None = None  # rows whose next step is a filler
        self.over = np.zeros(self.count, bool)  # rows that show a last observation
        actions = interface.actions
        self._plain_actions = actions.is_one_choice and not (actions.low or actions.dtype)

    @property
    def action_count(self) -> int:
        """The width of the network's outputs and of a mask."""
        actions = self.interface.actions
        return self.observations.shape[-2] if actions.kind == "set" else actions.outputs

    @property
    def snapshots(self) -> SupportsSnapshots | None:
        return self.envs if isinstance(self.envs, SupportsSnapshots) else None

    @property
    def cells(self) -> SupportsCells | None:
        return self.envs if isinstance(self.envs, SupportsCells) and self.envs.has_cells else None

    def snapshot(self) -> np.ndarray:
        assert self.snapshots
        return self.snapshots.snapshot()

    def restore(self, snapshots: np.ndarray) -> None:
        """Load a snapshot into every copy, as the start of an episode."""
        assert self.snapshots
        self.adopt(*self.snapshots.restore(snapshots))

    def verify(self, observations: np.ndarray, last: np.ndarray, masks: np.ndarray) -> None:
        """Name what is wrong with what a compiled loop stopped at, as `step` would have."""
        self._frames(observations)
        if len(last):
            self._frames(last.reshape(observations.shape))
        self._check_returns()
        self._legal({"action_mask": masks} if masks.size else {}, self.over, observations)
        raise AssertionError("The loop stopped for no cause.")

    def _check_returns(self) -> None:
        if not np.isfinite(self.returns.sum()):
            raise self._fault("a reward that is NaN or infinite", ~np.isfinite(self.returns))

    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in every copy. Copies with equal seeds meet equal episodes."""
        # Every vector environment takes a first seed, but not all take a list.
        in_a_row = list(seeds) == list(range(seeds[0], seeds[0] + self.count))
        self.adopt(*self.envs.reset(seed=seeds[0] if in_a_row else list(seeds)))  # type: ignore[arg-type]

    def adopt(self, observations: Any, info: dict[str, Any]) -> None:
        """Carry on from what the environment's `reset` or `restore` returned."""
        self.returns[:], self.over[:], self._waiting = 0, False, None
        self._raw, frames = observations, self._frames(observations)
        self.observations = first_frames(frames, self.stack) if self.stack > 1 else frames
        self.masks = self._legal(info, self.over, frames)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> None:
        """Start episodes with these seeds in some copies, while the others carry on."""
        mask, given = np.zeros(self.count, bool), np.full(self.count, None)
        mask[rows], given[rows] = True, seeds
        self._raw, info = self.envs.reset(seed=given.tolist(), options={"reset_mask": mask})
        self.returns[rows], self.over[rows] = 0, False
        if self._waiting is not None:
            self._waiting = self._waiting[~mask[self._waiting]]
        frames, earlier = self._frames(self._raw), self.masks
        if self.stack > 1:
            self.observations[rows] = frames[rows, None]
        else:
            self.observations = frames
        self.masks = self._legal(info, ~mask, frames)
        if self.masks is not None and earlier is not None:  # `info` need not tell of the others
            self.masks[~mask] = earlier[~mask]

    def step(self, chosen: np.ndarray, out: np.ndarray | None = None) -> Step:
        """Take the network's choices, one row for each copy. New stacks go into any `out`."""
        actions = chosen if self._plain_actions else self.interface.actions.unpack(chosen)
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        self.steps += self.count
        self._raw, frames = observations, self._frames(observations)
        self.returns += rewards
        self._check_returns()
        fresh = filler = self._waiting
        ended, self._waiting = None, None
        if filler is not None:
            self.over[filler], self.returns[filler] = False, 0
        rows = (terminated | truncated).nonzero()[0]
        if len(rows):
            ended = self._end(rows, terminated[rows], frames, info)
            if self.mode == AutoresetMode.SAME_STEP:
                fresh = rows
            else:
                self.over[rows] = True
                self._waiting = rows if self.mode == AutoresetMode.NEXT_STEP else None
        if self.stack > 1:
            self.observations = push_frames(self.observations, frames, out=out, casting="unsafe")
            if fresh is not None:
                self.observations[fresh] = first_frames(frames[fresh], self.stack)
        else:
            self.observations = frames
        self.masks = self._legal(info, self.over, frames)
        return Step(rewards, ended, filler, fresh)

    def observation_of(self, i: int) -> Any:
        """Return copy `i`'s observation in the environment's own form."""
        return row_of(self._raw, i)

    def _end(self, rows: np.ndarray, terminated: Any, frames: np.ndarray, info: dict) -> Ended:
        if self.mode != AutoresetMode.SAME_STEP:
            last = frames[rows]
        elif getattr(info["final_obs"], "dtype", object) != object:  # noqa: E721
            last = self._frames(info["final_obs"][rows])
        else:
            pack = self.interface.inputs.pack
            last = self._checked(np.stack([pack(info["final_obs"][row]) for row in rows]))
        shown, self.episodes = frames, self.episodes + len(rows)
        if len(self.interface.mask_columns):
            shown = frames.copy()
            shown[rows] = last
        if self.stack > 1:
            last = push_frames(self.observations[rows], last)
        info = info.get("final_info", info)
        masks = self._legal(info, np.ones(self.count, bool), shown)
        returns, self.returns[rows] = self.returns[rows], 0
        masks = None if masks is None else masks[rows]
        for figures in info.get("figures", ()):
            for name, value in figures.items():
                if name in self.figures or len(self.figures) < MOST_FIGURES:
                    self.figures.setdefault(name, deque(maxlen=RECENT_EPISODES)).append(value)
        return Ended(rows, np.asarray(terminated, bool), last, masks, returns, info)

    def _frames(self, observations: Any) -> np.ndarray:
        return self._checked(self.interface.inputs.pack(observations))

    def _checked(self, frames: np.ndarray) -> np.ndarray:
        inputs = self.interface.inputs
        if frames.shape[1:] != inputs.shape and inputs.kind != "set":
            raise PocketError(
                f"The environment's observations have shape {frames.shape[1:]}, but its "
                f"observation space promises {inputs.shape}."
            )
        if inputs.kind != "image" and not np.isfinite(frames).all():
            bad = ~np.isfinite(frames).reshape(len(frames), -1).all(axis=1)
            raise self._fault("an observation with NaN or infinity", bad)
        if unknown := inputs.unknown_category(frames):
            raise self._fault(
                f"an observation with {unknown[1]}", np.arange(len(frames)) == unknown[0]
            )
        return frames

    def _legal(
        self, info: dict[str, Any], over: np.ndarray, frames: np.ndarray
    ) -> np.ndarray | None:
        """Return the masks in `info` or `frames`. One that is empty once `over` allows anything."""
        actions = self.interface.actions
        if len(columns := self.interface.mask_columns):
            masks = frames[:, columns] != 0
        elif "action_mask" in info and not isinstance(actions.distribution, Gaussian):
            masks, self.gave_masks = np.asarray(info["action_mask"]) != 0, True
        else:
            return None
        if masks.shape != (self.count, self.action_count):
            raise PocketError(
                f"The action mask has shape {masks.shape[1:]}, for {self.action_count} actions."
            )
        for part in actions.distribution.groups(masks):
            empty = ~part.any(axis=1)
            if empty.any():
                excused = over | ~np.asarray(info.get("_action_mask", True))
                if (empty & ~excused).any():
                    raise self._fault("a mask that allows no action", empty & ~excused)
                part[empty] = True
        return masks

    def _fault(self, what: str, rows: np.ndarray) -> PocketError:
        return PocketError(
            f"At step {self.steps:,}, copy {rows.argmax()} of the environment gave {what}."
        )


def row_of(batch: Any, i: int) -> Any:
    if isinstance(batch, dict):
        return {key: row_of(part, i) for key, part in batch.items()}
    return tuple(row_of(part, i) for part in batch) if isinstance(batch, tuple) else copy(batch[i])


def random_actions(env: BatchedEnv, rng: np.random.Generator) -> np.ndarray:
    """Return a legal choice for each copy, all equally likely."""
    distribution = env.interface.actions.distribution
    return distribution.uniform(rng, (env.count, env.action_count), env.masks)


def are_legal(env: BatchedEnv, chosen: np.ndarray) -> np.ndarray:
    """Return whether each copy's mask allows all of its choices."""
    if env.masks is None:
        return np.ones(env.count, bool)
    sizes = env.interface.actions.sizes or (0,)
    columns = chosen.reshape(env.count, -1) + np.cumsum(sizes) - sizes
    return np.asarray(np.take_along_axis(env.masks, columns, axis=1).all(axis=1))
