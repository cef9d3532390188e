"""Plays a world frame by frame, for the window and for clips."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory, WorldLike
from pocketrl.evaluation.entrants import Entrant, PolicyLike, resolve
from pocketrl.evaluation.episodes import step_cap
from pocketrl.report.clips import MOST_FPS, Clip
from pocketrl.report.window import Keyboard, Moment

DEFAULT_FPS, DIGITS = 30, 10
# A report's clip: the most frames that it plays and that it draws, its least rate, and its size.
BRIEF_FRAMES, BRIEF_PICTURES, BRIEF_FPS, BRIEF_SIDE = 3000, 80, 7, 360
BRIEF_SECONDS = 0.5  # of the world's time between two pictures, beyond which nobody can follow


class Showing:
    """One copy of a world, played by a policy or, without one, from `keyboard`.

    Episode `seed` is the one that `evaluate` plays with that seed.
    """

    _envs: Any

    def __init__(
        self, world: WorldLike, policy: PolicyLike | None, options: Mapping[str, Any] | None = None
    ) -> None:
        factory = EnvFactory(world, options)
        factory = _drawn(factory)
        self.keyboard: Keyboard | None = None
        if policy is None:
            self.keyboard, self._choices = _keyboard(factory)
            self.entrant = Entrant("keyboard", factory, factory.interface, lambda *_: self._pressed)
        else:
            self.entrant = resolve(policy, factory)
        if self.entrant.start is None:
            self.entrant = replace(self.entrant, start=lambda *_: self._advised)
        self.name = factory.name
        self._envs = self.entrant.factory.open(1, restart=False)
        self._twin: Any = None
        if factory.rules:
            # A twin follows one frame at a time, so that frame skip still looks smooth.
            singly = {"frameskip": 1, "time_limit": self._envs.batch.time_limit}
            options = {**factory.options, **singly, "max_episode_steps": None}
            self._twin = EnvFactory(world, options).open(1, restart=False)
            self.fps = factory.rules.fps
        elif hasattr(self._envs, "local"):
            self.fps = self._envs.local.envs[0].metadata.get("render_fps", DEFAULT_FPS)
        else:
            raise PocketError(f"{factory.name} is a whole batch. Playing needs one environment.")

    def episodes(self, seed: int, clip: Clip | None = None) -> Iterator[Iterator[Moment]]:
        """Yield episodes without end. `clip` keeps the last one that got past its first frame."""
        with closing(self._envs):
            for each in itertools.count(seed):
                yield _filmed(self._episode(each), clip) if clip else self._episode(each)

    def film_briefly(self, path: Path, seed: int, steps: float) -> tuple[float, Moment]:
        """Write a small clip of a compiled world's episode, which takes about so many `steps`.

        Return how many times faster than the world it plays, and its last moment.
        """
        most = BRIEF_FRAMES
        if not self._envs.world.winnable:  # whose ending is worth any haste
            most = min(most, BRIEF_PICTURES * math.ceil(BRIEF_SECONDS * self.fps))
        frames = min(steps * self._envs.batch.frameskip, most)
        every = math.ceil(max(frames / BRIEF_PICTURES, self.fps / MOST_FPS))
        clip = Clip(path, fps := max(self.fps / every, min(self.fps, BRIEF_FPS)), BRIEF_SIDE)
        with closing(self._envs):
            for moment in itertools.islice(self._episode(seed, every), most + 1):
                if moment.steps % every == 0 or moment.result:
                    clip.add(moment.frame)
        clip.save()
        return fps * every / self.fps, moment

    def _pressed(self, env: BatchedEnv) -> np.ndarray:
        assert self.keyboard
        return self._choices[[self.keyboard.action()]]

    def _advised(self, env: BatchedEnv) -> np.ndarray:
        (action,) = self._envs.advice(self.entrant.name)
        return env.interface.actions.pack(action, env.action_count)[None]

    def _episode(self, seed: int, every: int = 1) -> Iterator[Moment]:
        """Only the last frame and one in `every` are drawn anew."""
        entrant, twin, actions = self.entrant, self._twin, self.entrant.interface.actions
        assert entrant.start
        env = BatchedEnv(self._envs, entrant.interface, entrant.stack)
        env.reset([seed])
        if twin:
            twin.reset(seed=seed)
        act, cap = entrant.start(env, np.random.default_rng(seed)), step_cap(entrant.factory)
        moment = Moment(self._frame(), 0.0, 0)
        yield moment
        while not moment.result:
            chosen = act(env)
            rewards, ended, _, _ = env.step(chosen)
            for _ in range(self._envs.batch.frameskip if twin else 1):
                over = ended is not None
                if twin:
                    _, rewards, terminated, truncated, _ = twin.step(actions.unpack(chosen))
                    over = terminated[0] or truncated[0]
                result = _result(ended) if over else "Stopped" * (env.steps >= cap)
                steps = moment.steps + 1
                frame = self._frame() if result or steps % every == 0 else moment.frame
                moment = Moment(frame, moment.score + rewards[0], steps, result)
                yield moment
                if result:
                    break

    def _frame(self) -> np.ndarray:
        frame = self._twin.batch.frame(0) if self._twin else self._envs.local.envs[0].render()
        if np.ndim(frame) != 3:
            raise PocketError(f"{self.name} gave no picture in render_mode 'rgb_array'.")
        return frame


def _drawn(factory: EnvFactory) -> EnvFactory:
    """Return `factory` with its picture turned on, if it has one."""
    advice = f"{factory.name} has no picture to play. Try: pocketrl eval"
    if factory.rules:
        if not factory.rules.draw:
            raise PocketError(advice)
        return factory
    factory = factory.with_options({"render_mode": "rgb_array"})
    try:
        _ = factory.interface  # it was made once already, so only the new option can fail
    except PocketError as error:
        raise PocketError(f"{advice}, or let it take render_mode='rgb_array'.") from error
    return factory


def _result(ended: Any) -> str:
    if np.any(ended.info.get("is_success")):
        return "Won"
    if np.any(ended.info.get("timed_out")) or not ended.terminated[0]:
        return "Out of time"
    return "Lost" if "is_success" in ended.info else "Over"


def _filmed(moments: Iterator[Moment], clip: Clip) -> Iterator[Moment]:
    first = next(moments)
    yield first
    clip.clear()
    clip.add(first.frame)
    for moment in moments:
        clip.add(moment.frame)
        yield moment


def _keyboard(factory: EnvFactory) -> tuple[Keyboard, np.ndarray]:
    """Return a world's own keys or else a digit for each action, and the choice for each number
    that the keyboard can give."""
    rules, actions = factory.rules, factory.interface.actions
    keys: Mapping[tuple[str, ...], Any] = rules.keys if rules else {}
    taps = bool(rules and rules.taps)
    if keys and actions.kind == "continuous":
        try:
            choices = [actions.pack(np.atleast_1d(action), 0) for action in keys.values()]
        except ValueError as error:
            raise PocketError(f"The action of a key of {factory.name} {error}.") from error
        labels = [" ".join(f"{x:g}" for x in np.atleast_1d(action)) for action in keys.values()]
        numbered = {held: k for k, held in enumerate(keys)}
        return Keyboard(numbered, labels, taps), np.array(choices)
    if not keys and (actions.kind != "discrete" or len(actions.names) > DIGITS):
        raise PocketError(
            f"{factory.name} has no keys for its {actions}. Add --policy, such as random."
        )
    count = rules.action_count if rules else len(actions.names)
    keys = keys or {(str(k),): k for k in range(count)}
    return Keyboard(keys, actions.names, taps), np.arange(count)
