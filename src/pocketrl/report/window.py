"""The play window: a game's frames, its score and its keys."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pocketrl.base.errors import PocketError, needs_extra

BACKGROUND, TEXT, FAINT, HIGHLIGHT = "#1b1f2a", "#ffffff", "#aab2c0", "#ffd23f"
LINE_HEIGHT, MARGIN, LEAST_WIDTH, FONT_SIZE = 26, 10, 500, 24
SCREEN_SHARE = 0.85
IDLE_FPS = 60
UNSEEN_DRIVERS = ("offscreen", "dummy")
COMMANDS = "R: restart     P: pause     Esc: quit"


class Moment(NamedTuple):
    """One RGB frame of an episode. Only the last has a `result`, such as `Won`."""

    frame: np.ndarray
    score: float
    steps: int
    result: str = ""

    def __str__(self) -> str:
        return f"score {round(self.score, 3) + 0.0:g} after {self.steps:,} steps"


class Keyboard:
    """Turns keys into actions. With no action for the empty set of keys, the game waits for one.

    With `taps`, a key acts once for each press.
    """

    def __init__(
        self, keys: Mapping[tuple[str, ...], int], actions: Sequence[str], taps: bool = False
    ) -> None:
        self.keys, self.actions, self.taps = keys, actions, taps
        self._held: list[str] = []
        self._fresh: list[str] = []  # pressed since the last action, even if let go already

    @property
    def legend(self) -> str:
        single = ((keys[0], action) for keys, action in self.keys.items() if len(keys) == 1)
        return "     ".join(f"{key.title()}: {self.actions[action]}" for key, action in single)

    def press(self, key: str) -> bool:
        """Note a key going down, and say whether the game uses it."""
        used = any(key in keys for keys in self.keys)
        if used:
            self._fresh.append(key)
            self._held += [] if self.taps else [key]
        return used

    def release(self, key: str) -> None:
        self._held = [held for held in self._held if held != key]

    @property
    def ready(self) -> bool:
        return bool(self._held or self._fresh) or () in self.keys

    def action(self) -> int:
        """Return the action that uses the most of the keys that are down; of equals, the newest."""
        taken = 1 if self.taps else len(self._fresh)
        down, self._fresh = self._held + self._fresh[:taken], self._fresh[taken:]
        age = {key: place for place, key in enumerate(down)}
        fitting = (keys for keys in self.keys if age.keys() >= set(keys))
        best = max(
            fitting, key=lambda keys: (len(keys), sum(map(age.__getitem__, keys))), default=()
        )
        return self.keys.get(best, 0)


def watch(
    title: str,
    fps: float,
    episodes: Iterator[Iterator[Moment]],
    keyboard: Keyboard | None,
    on_result: Callable[[Moment], None],
) -> None:
    """Show episodes until the window is closed. With a `keyboard`, each waits for a first key."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with needs_extra("play"):
        import pygame

    episode = next(episodes)
    moment, paused = next(episode), keyboard is not None
    try:
        screen = _Screen(pygame, title, moment.frame, keyboard.legend if keyboard else "")
        clock = pygame.time.Clock()
        while True:
            for event in pygame.event.get():
                key = pygame.key.name(event.key) if hasattr(event, "key") else ""
                if event.type == pygame.QUIT or key == "escape":
                    return
                if event.type == pygame.KEYUP and keyboard:
                    keyboard.release(key)
                elif event.type != pygame.KEYDOWN:
                    continue
                elif keyboard and not moment.result and keyboard.press(key):
                    paused = False
                elif key == "p":
                    paused = not paused
                elif key == "r":
                    episode = next(episodes)
                    moment, paused = next(episode), keyboard is not None
            moving = not (paused or moment.result) and (keyboard is None or keyboard.ready)
            if moving:
                moment = next(episode)
                if moment.result:
                    on_result(moment)
            waiting = "Press a key to play" if keyboard else "Paused"
            screen.show(moment, f"{moment.result}. Press R" if moment.result else waiting * paused)
            clock.tick(fps if moving else IDLE_FPS)
    finally:
        pygame.quit()


class _Screen:
    def __init__(self, pygame: Any, title: str, frame: np.ndarray, legend: str) -> None:
        try:
            pygame.display.init()
            chosen = "SDL_VIDEODRIVER" in os.environ
            seen = chosen or pygame.display.get_driver() not in UNSEEN_DRIVERS
        except pygame.error:
            seen = False
        if not seen:
            raise PocketError(
                "There is no display to open a window on. To write a GIF instead, add: "
                "--policy pretrained --record clip.gif"
            )
        pygame.font.init()
        self.pygame, self.font = pygame, pygame.font.Font(None, FONT_SIZE)
        self.lines = [line for line in (legend, COMMANDS) if line]
        self.footer = LINE_HEIGHT * (1 + len(self.lines)) + MARGIN
        height, width = frame.shape[:2]
        width = max(width, LEAST_WIDTH, self.font.size(legend)[0] + 2 * MARGIN)
        tallest = int(SCREEN_SHARE * pygame.display.get_desktop_sizes()[0][1])
        pygame.display.set_mode((width, min(height + self.footer, tallest)), pygame.RESIZABLE)
        pygame.display.set_caption(f"pocketrl: {title}")

    def show(self, moment: Moment, notice: str) -> None:
        pygame, window = self.pygame, self.pygame.display.get_surface()
        width, height = window.get_width(), max(window.get_height() - self.footer, 1)
        picture = pygame.image.frombytes(moment.frame.tobytes(), moment.frame.shape[1::-1], "RGB")
        place = picture.get_rect().fit((0, 0, width, height))
        window.fill(BACKGROUND)
        window.blit(pygame.transform.smoothscale(picture, place.size), place)
        for k, line in enumerate((str(moment).capitalize(), *self.lines)):
            text = self.font.render(line, True, FAINT if k else TEXT)
            window.blit(text, (MARGIN, height + MARGIN + k * LINE_HEIGHT))
        text = self.font.render(notice, True, HIGHLIGHT)
        window.blit(text, text.get_rect(topright=(width - MARGIN, height + MARGIN)))
        pygame.display.flip()
