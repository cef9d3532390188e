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
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pocketrl
from pocketrl.base.errors import malformed, needs_extra
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.spaces import as_set
from pocketrl.policy import Interface, Policy
from pocketrl.training.engines.distillation import DistillationTrainer
from pocketrl.training.engines.evolution import EvolutionTrainer
from pocketrl.training.engines.off_policy import OffPolicyTrainer
from pocketrl.training.engines.on_policy import OnPolicyTrainer
from pocketrl.training.engines.trainer import Task, Trainer, why_on_cpu
from pocketrl.training.runs.folder import Folder, Row
from pocketrl.training.runs.plan import Plan
from pocketrl.training.runs.validator import Validator

CHECKPOINT_COST = 0.05  # the most of a run's time that saving may take
LOG_ROWS = 100
RECORDED_IN_POLICY = ("world", "options", "algo", "seed", "settings")
TRAINERS: dict[str, Callable[[Task], Trainer]] = {
    "ppo": OnPolicyTrainer,
    "a2c": OnPolicyTrainer,
    "dqn": OffPolicyTrainer,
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


Callback = Callable[[Progress], bool | None]  # returning False stops the run


class Session:
    """Opening one refuses a bad plan before any folder is made."""

    def __init__(self, plan: Plan, factory: EnvFactory, start: Policy | None) -> None:
        if _uncollected:  # a cycle holds an earlier run's replay and compiled code
            gc.collect()
        self.plan, settings = plan, plan.settings
        interface = factory.with_options(settings.options).interface
        interface = as_set(interface) if settings.network == "per-device" else interface
        start, teacher = (None, start) if plan.algo == "distill" else (start, None)
        if start:
            interface = factory.interface_for(start, plan.started_from or "The policy")
        training = factory.with_options({**settings.options, **settings.train_options})
        self.where = _check_gpu(plan, training, interface) if settings.device == "gpu" else ""
        task = Task(training, interface, plan.algo, settings, plan.seed, start, teacher)
        with ExitStack() as stack:
            self.trainer = TRAINERS[plan.algo](task)
            stack.enter_context(closing(self.trainer))
            _uncollected.add(self.trainer)
            self.validator = Validator(plan, factory, interface, self.trainer.network.stack)
            stack.enter_context(closing(self.validator))
            if settings.tensorboard:
                with needs_extra("tensorboard"):
                    import tensorboardX  # noqa: F401
            self._resources = stack.pop_all()
        self.rows: list[Row] = []
        self.best: Policy | None = None
        self.seconds = 0.0
        self.reached = False

    def close(self) -> None:
        self._resources.close()

    def run(self, folder: Folder, callback: Callback | None) -> str:
        """Train, and return what stopped the run: budget, until, won, callback or interrupt."""
        if folder.checkpoint.exists():
            with malformed(f"{folder.checkpoint} is damaged, or belongs to another run"):
                self._load(folder)
        else:
            self.trainer.begin()
        folder.write_metrics(self.rows)
        # A BLAS pool spins between NumPy's small products, and starves the engines and the worlds.
        with threadpool_limits(1, "blas"), _noting_interrupts() as interrupted:
            reason = self._loop(folder, callback, interrupted)
            self._save(folder)
            folder.write_metrics(self.rows)
            # After saving, so that resuming is exact. A resumed run may have no step left to take.
            if reason in ("interrupt", "callback") or self.best is None:
                self._check(folder)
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
            row = trainer.iterate(share)
            self.seconds = time.perf_counter() - origin
            before, share = share, plan.progress(trainer.steps, self.seconds)
            searching = trainer.is_searching and share < 1
            if not searching and self.validator.due(trainer.steps, self.seconds):
                row.update(self._check(folder))
            if "check_return" in row or int(share * LOG_ROWS) > int(before * LOG_ROWS):
                self._log(folder, row, board)
                best = self.best.training["check_return"] if self.best else None
                told = Progress(trainer.steps, self.seconds, share, row, best, trainer.policy)
                if callback and callback(told) is False:
                    return "callback"
            if interrupted:
                return "interrupt"
            if self.seconds >= next_save:
                self._save(folder)
                spent = time.perf_counter() - origin - self.seconds
                wait = plan.settings.checkpoint_seconds
                next_save = self.seconds + (wait and max(wait, spent / CHECKPOINT_COST))
        return self.validator.aim if self.reached else "budget"

    def _check(self, folder: Folder) -> Row:
        plan, steps, policy = self.plan, self.trainer.steps, self.trainer.policy()
        figures, keep, self.reached = self.validator.check(policy, steps, self.seconds)
        if keep:
            recorded = plan.to_dict()
            policy.training = {key: recorded[key] for key in RECORDED_IN_POLICY}
            finite = {name: value for name, value in figures.items() if math.isfinite(value)}
            policy.training.update(finite, steps=steps, pocketrl=pocketrl.__version__)
            policy.training["masked"] = self.validator.env.masks is not None
            policy.save(folder.policy)
            self.best = policy
        return figures

    def _log(self, folder: Folder, row: Row, board: Any) -> None:
        trainer = self.trainer
        if trainer.recent:
            row["train_return"] = sum(trainer.recent) / len(trainer.recent)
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
            "seconds": self.seconds,
            "reached": self.validator.target if self.reached else None,
        }
        folder.write_checkpoint(state, arrays)

    def _load(self, folder: Folder) -> None:
        header, arrays = folder.read_checkpoint()
        self.rows, self.seconds = header["rows"], header["seconds"]
        self.reached = header["reached"] is not None and header["reached"] == self.validator.target
        self.validator.state = header["checker"]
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

    sizing.require_room(factory, interface, plan.algo, plan.settings)
    return detect.describe(why_on_cpu(factory, plan.algo))


@contextmanager
def _noting_interrupts() -> Iterator[list[bool]]:
    """Turn the first Ctrl-C into a note, so that the run stops in a state worth saving."""
    noted: list[bool] = []
    if threading.current_thread() is not threading.main_thread():
        yield noted
        return

    def note(number: int, frame: Any) -> None:
        noted.append(True)
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield noted
    finally:
        signal.signal(signal.SIGINT, previous)
