"""The one loop that drives every trainer: learn, log, check, save, stop."""

import gc
import io
import math
import signal
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pocketrl
from pocketrl.base.errors import PocketError, malformed, needs_extra
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.global_random import GlobalRandom
from pocketrl.envs.spaces import as_read_by, as_set
from pocketrl.evaluation.scores import lead_figure
from pocketrl.policy import Interface, Policy
from pocketrl.training.engines.distillation import DistillationTrainer
from pocketrl.training.engines.evolution import EvolutionTrainer
from pocketrl.training.engines.off_policy import OffPolicyTrainer
from pocketrl.training.engines.on_policy import OnPolicyTrainer, ppo_trainer
from pocketrl.training.engines.soft_actor_critic import SoftActorCriticTrainer
from pocketrl.training.engines.trainer import Task, Trainer, why_on_cpu
from pocketrl.training.runs.folder import Folder, Row
from pocketrl.training.runs.plan import Plan
from pocketrl.training.runs.validator import Validator

CHECKPOINT_COST = 0.05  # the most of a run's time that saving may take
LOG_ROWS = 100
RECORDED_IN_POLICY = ("world", "options", "algo", "seed", "settings")
TRAINERS: dict[str, Callable[[Task], Trainer]] = {
    "ppo": ppo_trainer,
    "a2c": OnPolicyTrainer,
    "dqn": OffPolicyTrainer,
    "sac": SoftActorCriticTrainer,
    "es": EvolutionTrainer,
    "distill": DistillationTrainer,
}

_uncollected: weakref.WeakSet[Trainer] = weakref.WeakSet()


@dataclass(frozen=True)
class Progress:
    """What a callback is told. `metrics` is the row that goes into metrics.csv."""

    steps: int
    seconds: float
    share: float  # of the budget that is spent
    metrics: Row
    best_return: float | None
    policy: Callable[[], Policy]  # call it for the present policy
    status: str  # the steps and the best check, in the words of the final table


Callback = Callable[[Progress], bool | None]  # returning False stops the run


class Session:
    """Opening one refuses a bad plan before any folder is made."""

    def __init__(
        self, plan: Plan, factory: EnvFactory, start: Policy | None, resumed: Folder | None = None
    ) -> None:
        if _uncollected:  # a cycle holds an earlier run's replay and compiled code
            gc.collect()
        self.plan, self.factory, settings = plan, factory, plan.settings
        interface = factory.with_options(settings.options).interface
        interface = as_set(interface) if settings.network == "per-device" else interface
        start, teacher = (None, start) if plan.algo == "distill" else (start, None)
        if start:
            interface = factory.interface_for(start, plan.started_from or "The policy")
        elif resumed and resumed.checkpoint.exists() and not factory.compiled:
            interface = as_read_by(resumed.read_interface() or interface.as_version_1(), interface)
        training = factory.with_options({**settings.options, **settings.train_options})
        if factory.is_single and (settings.train_options or settings.check_options):
            raise PocketError(
                "With envs=1 the same copy learns and is checked, so it cannot have train_options "
                "or check_options. Use --option."
            )
        self.where = _check_gpu(plan, training, interface) if settings.device == "gpu" else ""
        task = Task(training, interface, plan.algo, settings, plan.seed, start, teacher)
        with ExitStack() as stack:
            stack.enter_context(GlobalRandom(plan.seed))
            self.trainer = TRAINERS[plan.algo](task)
            stack.enter_context(closing(self.trainer))
            _uncollected.add(self.trainer)
            first = self.trainer.policy() if start else None
            self.validator = Validator(plan, factory, interface, self.trainer.network.stack, first)
            stack.enter_context(closing(self.validator))
            if settings.tensorboard:
                with needs_extra("tensorboard"):
                    import tensorboardX  # noqa: F401
            self._resources = stack.pop_all()
        self.rows: list[Row] = []
        self.best: Policy | None = None
        self.seconds = 0.0
        self.reached = False
        self._earlier_steps = self._loaded_steps = 0

    @property
    def total_steps(self) -> int:
        """Every step that a copy has taken, for whatever purpose."""
        learning = self.trainer.steps - self._loaded_steps if self.factory.compiled else 0
        return self._earlier_steps + learning + self.factory.usage.steps

    def close(self) -> None:
        self._resources.close()

    def run(self, folder: Folder, callback: Callback | None) -> str:
        """Train, and return what stopped the run: budget, until, won, callback or interrupt."""
        if folder.checkpoint.exists():
            with malformed(f"{folder.checkpoint} is damaged, or belongs to another run"):
                self._load(folder)
        else:
            self.trainer.begin()
        folder.discard_results()
        folder.write_metrics(self.rows)
        # A BLAS pool spins between NumPy's small products, and starves the engines and the worlds.
        with threadpool_limits(1, "blas"), _noting_interrupts() as interrupted:
            try:
                reason = self._loop(folder, callback, interrupted)
            except Exception as error:
                # What was learned is sound, unless a compiled world stopped halfway through a step.
                if not (self.factory.compiled and isinstance(error, PocketError | IndexError)):
                    with suppress(PocketError):
                        self._save(folder)
                raise
            self._save(folder)
            folder.write_metrics(self.rows)
            # After saving, so that resuming is exact. A resumed run may have no step left to take.
            if reason in ("interrupt", "callback") or self.best is None:
                self._check_last(folder)
            assert self.best is not None
            self.best.save(folder.policy)  # a stopped run may have left a later one
        return reason

    def _loop(self, folder: Folder, callback: Callback | None, interrupted: list[bool]) -> str:
        plan, trainer = self.plan, self.trainer
        board = self._tensorboard(folder)
        origin = time.perf_counter() - self.seconds
        next_save = self.seconds + plan.settings.checkpoint_seconds
        share = plan.progress(trainer.steps, self.seconds)
        while share < 1 and not self.reached:
            row = {} if self.validator.awaits_start and self._is_due() else trainer.iterate(share)
            self.seconds = time.perf_counter() - origin
            before, share = share, plan.progress(trainer.steps, self.seconds)
            preparing = trainer.is_preparing and share < 1
            if (self.validator.awaits_start or not preparing) and self._is_due():
                row.update(self._check(folder))
            if "check_return" in row or int(share * LOG_ROWS) > int(before * LOG_ROWS):
                self._log(folder, row, board)
                if callback and callback(self._progress(share, row)) is False:
                    return "callback"
            if interrupted:
                return "interrupt"
            if self.seconds >= next_save:
                self._save(folder)
                spent = time.perf_counter() - origin - self.seconds
                wait = plan.settings.checkpoint_seconds
                next_save = self.seconds + (wait and max(wait, spent / CHECKPOINT_COST))
        return self.validator.aim if self.reached else "budget"

    def _progress(self, share: float, row: Row) -> Progress:
        trainer = self.trainer
        kept = self.best.training if self.best else {}
        best = {k.removeprefix("check_"): v for k, v in kept.items() if k.startswith("check_")}
        status = f"{trainer.steps:,} steps"
        if "cells" in row:
            status += f", searching ({row['cells']:,} cells)"
        elif "return" in best:
            status += f", best {lead_figure(best, self.factory.rules)}"
        return Progress(
            trainer.steps, self.seconds, share, row, best.get("return"), trainer.policy, status
        )

    def _is_due(self) -> bool:
        return self.validator.due(self.trainer.steps, self.seconds, self.trainer.env.episodes)

    def _check(self, folder: Folder) -> Row:
        validator, steps = self.validator, self.trainer.steps
        policy = validator.start if validator.awaits_start else self.trainer.policy()
        assert policy
        learned = 0 if validator.awaits_start else steps
        figures, keep, self.reached = validator.check(
            policy, steps, self.seconds, self.trainer.recent
        )
        if keep:
            self._keep(folder, policy, learned, figures)
        if self.factory.is_single:  # whose episode the check has ended
            self.trainer.begin()
        return figures

    def _check_last(self, folder: Folder) -> None:
        """Check the policy of a run that was stopped or never checked, if steps are cheap."""
        if not self.factory.is_single:
            self._check(folder)
        elif self.best is None:
            start = self.validator.start  # which is given up only on evidence
            self._keep(
                folder, start or self.trainer.policy(), 0 if start else self.trainer.steps, {}
            )

    def _keep(self, folder: Folder, policy: Policy, steps: int, figures: Row) -> None:
        recorded, env = self.plan.to_dict(), self.trainer.env
        policy.training = {key: recorded[key] for key in RECORDED_IN_POLICY}
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        policy.training.update(finite, steps=steps, pocketrl=pocketrl.__version__)
        policy.training["masked"] = env.gave_masks or self.validator.masked
        policy.save(folder.policy)
        self.best = policy

    def _log(self, folder: Folder, row: Row, board: Any) -> None:
        trainer = self.trainer
        if trainer.recent:
            row["train_return"] = sum(trainer.recent) / len(trainer.recent)
        for name, values in trainer.env.figures.items():
            row[f"info_{name}"] = sum(values) / len(values)
        if board:
            for name, value in row.items():
                board.add_scalar(name, value, trainer.steps)
        row.update(steps=trainer.steps, seconds=self.seconds)
        self.rows.append(row)
        folder.write_metrics(self.rows)

    def _tensorboard(self, folder: Folder) -> Any:
        if not self.plan.settings.tensorboard:
            return None
        from tensorboardX import SummaryWriter

        writer = SummaryWriter(str(folder.path / "tensorboard"), purge_step=self.trainer.steps + 1)
        return self._resources.enter_context(writer)

    def _save(self, folder: Folder) -> None:
        trainer, arrays = self.trainer.save()
        if self.best:
            self.best.save(file := io.BytesIO())
            arrays["best"] = np.frombuffer(file.getvalue(), np.uint8)
        state = {
            "learner": trainer,
            "checker": self.validator.state,
            "rows": self.rows,
            "total_steps": self.total_steps,
            "interface": self.trainer.task.interface.to_dict(),
            "seconds": self.seconds,
            "reached": self.validator.target if self.reached else None,
        }
        folder.write_checkpoint(state, arrays)

    def _load(self, folder: Folder) -> None:
        header, arrays = folder.read_checkpoint()
        self.rows, self.seconds = header["rows"], header["seconds"]
        self.reached = header["reached"] is not None and header["reached"] == self.validator.target
        self.validator.state.update(header["checker"])
        self._loaded_steps = header["learner"]["steps"]
        self._earlier_steps = max(
            header.get("total_steps", self._loaded_steps), folder.total_steps()
        )
        if "best" in arrays:
            self.best = Policy.load(io.BytesIO(arrays["best"].tobytes()))
        if not self.trainer.load(header["learner"], arrays):
            warnings.warn(
                f"{self.plan.world} cannot be snapshotted, so its episodes in progress and its "
                "random streams start anew. All that was learned is restored.",
                stacklevel=1,
            )


def _check_gpu(plan: Plan, factory: EnvFactory, interface: Interface) -> str:
    """Refuse a run that no GPU here can take, and return a sentence that says what runs on it."""
    from pocketrl.training.engines.gpu import detect, sizing

    if plan.algo == "sac":
        raise PocketError("SAC trains on a CPU. Leave out the device setting, or use --algo ppo.")
    sizing.require_room(factory, interface, plan.algo, plan.settings)
    return detect.describe(why_on_cpu(factory, plan.algo, plan.settings))


@contextmanager
def _noting_interrupts() -> Iterator[list[bool]]:
    """Turn the first Ctrl-C or `kill` into a note, so that the run can stop and be saved."""
    noted: list[bool] = []
    if threading.current_thread() is not threading.main_thread():
        yield noted
        return

    def note(number: int, frame: Any) -> None:
        noted.append(True)
        restore()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    previous = {signal.SIGINT: signal.signal(signal.SIGINT, note)}
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        previous[signal.SIGTERM] = signal.signal(signal.SIGTERM, note)
    try:
        yield noted
    finally:
        restore()
