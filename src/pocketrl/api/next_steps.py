"""The commands with which a report ends: watch, export and compare."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pocketrl.base.layout import typed
from pocketrl.report.page import Section
from pocketrl.training.runs.outcome import Outcome


@dataclass(frozen=True)
class Target:
    """A world as a command names it, with its options."""

    world: str
    options: Mapping[str, object]
    has_name: bool = True
    has_picture: bool = False
    is_single: bool = False

    @classmethod
    def of(cls, run: Outcome) -> "Target":
        is_single = run.plan.settings.envs == 1 and not run.baselines
        return cls(run.plan.world, run.options, run.has_name, run.has_picture, is_single)

    def words(self, command: str, *arguments: str) -> list[str]:
        pairs = (("--option", f"{name}={_toml(value)}") for name, value in self.options.items())
        return [command, self.world, *arguments, *(word for pair in pairs for word in pair)]

    def watch(self, policy: str) -> list[tuple[str, str]]:
        if not (self.has_name and self.has_picture) or self.is_single:
            return []
        command = typed("pocketrl", *self.words("play", "--policy", policy))
        return [("Watch it in a window, or add --record clip.gif:", command)]

    def compare(self, policies: Sequence[str]) -> str:
        if not self.has_name:
            single = ', settings={"envs": 1}' * self.is_single
            options = f", options={dict(self.options)}" * bool(self.options)
            return f"pocketrl.evaluate({self.world}, {list(policies)}{options}{single})"
        return typed(
            "pocketrl", *self.words("eval", *policies), *["--set", "envs=1"] * self.is_single
        )


def export(policy: str) -> tuple[str, str]:
    purpose = "Export it for C, or end the name in .onnx or .mlmodel:"
    return purpose, typed("pocketrl", "export", policy, "policy.h")


def next_section(commands: Sequence[tuple[str, str]]) -> Section:
    return Section("What to do next", commands=commands)


def _toml(value: object, *, is_inside: bool = False) -> str:
    """Write an option as `--option` reads it."""
    if isinstance(value, Mapping):
        pairs = (f"{json.dumps(k)}={_toml(each, is_inside=True)}" for k, each in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_toml(each, is_inside=True) for each in value) + "]"
    if isinstance(value, str):
        is_word = value.replace("-", "_").isidentifier() and value[0].isalpha()
        is_plain = is_word and value.lower() not in ("true", "false", "none", "inf", "nan")
        return value if is_plain and not is_inside else json.dumps(value, ensure_ascii=False)
    return str(value).lower()
