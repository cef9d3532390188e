"""Finds the files and folders that a job's arguments name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from pocketrl.cluster import files
from pocketrl.cluster.template import Word

SHORT_OPTION = re.compile(r"-[a-zA-Z](.+)")  # with its value attached
SEPARATORS = re.compile(r"[=,:@]")  # as in if=a.txt, a.txt,b.txt and @arguments


class Inputs(NamedTuple):
    sent: list[str]  # names as `files.Files` has them, below the current folder
    size: int  # their bytes
    common: list[str]  # the files among them that the command names for all rows alike
    outside: list[str]  # absolute paths, which are not sent


class Named(NamedTuple):
    """What one argument names."""

    sent: list[str]
    outside: list[str]


class InputFinder:
    """`out` is the run's own folder, which never travels."""

    def __init__(self, command: Sequence[Word], send: Sequence[Word], out: Path | None) -> None:
        self.command, self.send, self.out = command, send, out and out.resolve()
        self._listings: dict[str, list[str]] = {}
        self._fixed: dict[Word, Named] = {}

    def find(self, cells: Mapping[str, str]) -> Inputs:
        paths = filter(None, (word.fill(cells) for word in self.send))
        asked = {name for path in paths for name in self._listing(path)}
        sent, common, outside = set(asked), set(), set()
        for word in self.command:
            named = self._fixed.get(word) or self._named(word, cells)
            sent.update(named.sent)
            outside.update(named.outside)
            if not word.names:
                self._fixed[word] = named
                common.update(named.sent)
        size = files.total_size(Path(), sent)
        return Inputs(sorted(sent), size, sorted(common - asked), sorted(outside))

    def _named(self, word: Word, cells: Mapping[str, str]) -> Named:
        """`os.path`, unlike `Path`, takes a word that is too long for a name."""
        named = Named([], [])
        for path, may_be_folder in _candidates(word, cells):
            found = os.path.isfile(path) or (may_be_folder and os.path.isdir(path))  # noqa: PTH112, PTH113
            if PurePath(path).anchor:
                named.outside.extend([path] if found else [])
            elif found:
                # A command's own `.` is the job's folder: `cp {file} .` asks for no other file.
                if word.names or PurePath(path).parts:
                    named.sent.extend(self._listing(path))
            elif may_be_folder and (parent := _existing_parent(path)):
                files.refuse_outside(Path(), path)
                named.sent.append(f"{parent}/")  # for an output to go into
        return named

    def _listing(self, path: str) -> list[str]:
        if path not in self._listings:
            self._listings[path] = files.listing(Path(), path, but=self.out)
        return self._listings[path]


def _candidates(word: Word, cells: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Yield each part of an argument that may be a path, and whether a folder counts there."""
    text = word.fill(cells)
    attached = SHORT_OPTION.fullmatch(text)
    values = {text, text.partition("=")[2], attached[1] if attached else ""} - {""}
    pieces = {*SEPARATORS.split(text), *(cells[column] for column in word.columns)} - {""}
    yield from ((value, True) for value in values)
    yield from ((piece, False) for piece in pieces - values)


def _existing_parent(path: str) -> str:
    for parent in PurePath(path).parents[:-1]:
        if os.path.isdir(parent):  # noqa: PTH112
            return parent.as_posix()
    return ""
