"""What a finished run came to, as read back from its folder."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from pocketrl.base.errors import malformed
from pocketrl.training.runs.folder import Folder, as_figure
from pocketrl.training.runs.plan import Plan

# These options change how a policy meets its world, and not what it is paid for.
INTERFACE_OPTIONS = ("obs_type", "obs_size", "frameskip", "fields", "threads", "render_mode")
DISAGREEMENT = 2  # times the sum of two margins, which chance does not part two means by


class Baseline(NamedTuple):
    """A baseline's return, and the margin of its gap to the run's policy."""

    mean: float
    margin: float
    gap_margin: float
    meaning: str


class Figure(NamedTuple):
    """The figure that a run's table leads with. `per_return` of it make one of return."""

    name: str = "return"
    label: str = "return"
    scale: float = 1.0
    better: str = "higher"
    meaning: str = ""
    per_return: float = 1.0


@dataclass(frozen=True)
class Outcome:
    """A folder of release 0.1.0 records none of the last five, and gets defaults for them."""

    folder: Folder
    plan: Plan
    figures: dict[str, float]  # the kept policy's means, with `steps` and `seconds`
    baselines: dict[str, Baseline]
    stopped_by: str
    lead: Figure
    changed: list[str] | None  # the settings that were given
    digest: str  # of the file that describes the world
    has_picture: bool
    has_name: bool  # whether a command can name the world, as it cannot a function

    @classmethod
    def read(cls, folder: Folder) -> "Outcome":
        plan, results, changed = folder.read_plan(), folder.read_results(), folder.read_changed()
        with malformed(f"{folder.results} is damaged"):
            (own, *others), told = results["scores"], results.get("report", {})
            own = {**own, "steps": results["steps"], "seconds": results["seconds"]}
            figures = {name: as_figure(value) for name, value in own.items() if name != "policy"}
            baselines = {}
            for score in others:
                name, margin = str(score["policy"]), as_figure(score["return_margin"])
                unpaired = math.hypot(margin, figures["return_margin"])
                gap_margin, meaning = told.get("baselines", {}).get(name, (unpaired, ""))
                mean = as_figure(score["return"])
                baselines[name] = Baseline(mean, margin, as_figure(gap_margin), str(meaning))
            return cls(
                folder,
                plan,
                figures,
                baselines,
                str(results.get("stopped_by")),
                _lead(told.get("lead"), figures),
                changed,
                str(told.get("digest", "")),
                bool(told.get("has_picture")),
                bool(told.get("has_name", True)),
            )

    @property
    def options(self) -> dict[str, Any]:
        """The world's options in the final table."""
        return {**self.plan.settings.options, **self.plan.options}

    @property
    def scoring(self) -> dict[str, Any]:
        """Those of `options` that may change what a policy is paid."""
        return {k: value for k, value in self.options.items() if k not in INTERFACE_OPTIONS}

    @property
    def options_of_checks(self) -> dict[str, Any]:
        """Those that make the world of the checks unlike that of the final table."""
        return self._beyond_table(self.plan.settings.check_options)

    @property
    def options_of_training(self) -> dict[str, Any]:
        return self._beyond_table(self.plan.settings.train_options)

    def _beyond_table(self, options: dict[str, Any]) -> dict[str, Any]:
        given, usual = self.plan.options, self.plan.settings.options
        return {
            k: value for k, value in options.items() if k not in given and usual.get(k) != value
        }

    def is_scored_like(self, other: "Outcome") -> bool:
        """A world that was edited between two runs shows in its file, or in its baselines."""
        if (self.plan.world, self.scoring) != (other.plan.world, other.scoring):
            return False
        if self.digest and other.digest and self.digest != other.digest:
            return False
        shared = self.baselines.keys() & other.baselines.keys()
        return self.options != other.options or not any(
            abs(a.mean - b.mean) > DISAGREEMENT * (a.margin + b.margin) + 1e-6 * abs(a.mean)
            for a, b in ((self.baselines[name], other.baselines[name]) for name in shared)
        )

    def choices(self) -> dict[str, Any]:
        """Return all that decided the run, but for its world, its trainer and its seed."""
        plan, settings = self.plan, asdict(self.plan.settings)
        del settings["options"]
        network = settings.pop("network_options")
        budget = {"steps": plan.steps, "minutes": plan.minutes, "until": plan.until}
        return {**settings, **network, **self.options, **budget, "from": plan.started_from}


def _lead(stored: dict[str, Any] | None, figures: dict[str, float]) -> Figure:
    if not stored:
        return Figure()
    name, label, better, meaning = (str(stored[k]) for k in ("name", "label", "better", "meaning"))
    scale = as_figure(stored["scale"])
    if name == "return":
        return Figure(meaning=meaning)
    per_return = figures[name] / figures["return"] if figures["return"] else 0.0
    if not abs(as_figure(per_return * scale)) > 0:
        return Figure()
    return Figure(name, label, scale, better, meaning, per_return)
