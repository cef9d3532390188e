"""The output folder of `pocketrl dew run`: a folder for each finished job, which is all that
resuming needs."""

import functools
import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from pocketrl.base.errors import WRONG_VALUES, PocketError, refuse_newer
from pocketrl.base.text import load_json
from pocketrl.cluster.commands import STDERR, STDOUT, Outcome, run_command
from pocketrl.cluster.executor import DewExecutor
from pocketrl.cluster.files import File, digests, is_folder, read_files
from pocketrl.cluster.outside import OutsideFiles, Stamp
from pocketrl.cluster.result_store import ResultStore
from pocketrl.cluster.table import Command

FORMAT, VERSION = "pocketrl job", 1
RESULT = "result.json"
COLUMNS = ("exit_code", "error", "seconds", "worker")
KINDS: dict[str, Any] = {
    "command": list, "inputs": dict, "outside": dict, "exit_code": int | None, "error": str,
    "seconds": int | float, "worker": str,
}  # fmt: skip


class Printed(NamedTuple):
    stdout: bytes
    stderr: bytes


class Batch(ResultStore):
    def __init__(self, out: Path, commands: Sequence[Command], retry_failed: bool) -> None:
        super().__init__(out)
        self.commands = commands
        self.results: dict[int, dict[str, Any]] = {}  # by job number
        self._sent: dict[int, dict[str, str]] = {}  # the digests of each running job's inputs
        self._stamps: dict[int, dict[str, Stamp]] = {}  # and the stamps of its outside files
        self._outside = OutsideFiles(out)
        try:
            self._recall(retry_failed)
        except BaseException:
            self.close()
            raise
        self.pending = [command for command in commands if command.number not in self.results]

    def run(self, executor: DewExecutor, timeout: float | None) -> Iterator[Printed]:
        """Run the pending jobs, and yield what each printed once its result is stored."""
        for command in self.pending:
            make = functools.partial(self._call, command, timeout)
            future = executor.submit_lazily(
                make, command.words[0], command.cost, command.inputs.size
            )
            self.expect(command, future)
        for _ in self.pending:
            yield self._store(*self.take())

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """Return a header, and a row for each finished job."""
        rows = [
            [command.number, *map(result.get, COLUMNS), *command.cells]
            for command in self.commands
            if (result := self.results.get(command.number))
        ]
        return ["job", *COLUMNS, *self.commands[0].header], rows

    def failures(self) -> list[str]:
        return [
            f"Job {number} failed. "
            + (
                result["error"]
                or f"Its exit code is {result['exit_code']}. See {self.path / str(number) / STDERR}"
            )
            for number, result in sorted(self.results.items())
            if _failed(result)
        ]

    def _call(self, command: Command, timeout: float | None) -> Callable[[], Outcome]:
        inputs = read_files(Path(), command.inputs.sent)
        self._sent[command.number] = digests(inputs)
        self._stamps[command.number] = self._outside.stamps(command.inputs.outside)
        return functools.partial(run_command, command.words, inputs, timeout, command.inputs.common)

    def _store(self, command: Command, future: Future[Outcome]) -> Printed:
        try:
            outcome = future.result()
        except Exception as error:
            outcome = Outcome(None, {}, error=str(error) or repr(error))
        inputs = {
            "inputs": self._sent.pop(command.number, {}),
            "outside": self._outside.unchanged(self._stamps.pop(command.number, {})),
        }
        try:
            self._put(command, inputs, outcome)
        except (PocketError, FileExistsError) as error:  # or two names that differ only in case
            printed = {name: file for name, file in outcome.files.items() if "/" not in name}
            self._put(command, inputs, outcome._replace(files=printed, error=str(error)))
        return Printed(*(outcome.files.get(name, File(b"")).data for name in (STDOUT, STDERR)))

    def _put(self, command: Command, inputs: dict[str, dict[str, str]], outcome: Outcome) -> None:
        result = {
            "format": FORMAT,
            "version": VERSION,
            "command": command.words,
            **inputs,
            **{name: getattr(outcome, name) for name in COLUMNS},
            "seconds": round(outcome.seconds, 3),
        }
        record = File(json.dumps(result, indent=2).encode())
        self.put(str(command.number), {**outcome.files, RESULT: record})
        self.results[command.number] = {name: result[name] for name in COLUMNS}

    def _recall(self, retry_failed: bool) -> None:
        """Read the results so far, and refuse any that another command or other inputs gave."""
        digest = functools.cache(lambda name: digests(read_files(Path(), [name]))[name])
        outside_digest = functools.cache(self._outside.digest)
        for command in self.commands:
            path = self.path / str(command.number) / RESULT
            if not path.parent.exists():
                continue
            result = _read_result(path)
            if retry_failed and _failed(result):
                continue
            sent = {name: digest(name) for name in command.inputs.sent if not is_folder(name)}
            outside = {name: outside_digest(name) for name in result["outside"]}
            was, now = result["inputs"] | result["outside"], sent | outside
            changed = [name for name in was | now if was.get(name) != now.get(name)]
            if result["command"] != command.words:
                other = shlex.join(map(str, result["command"]))
                cause = f"is the result of another command: {other:.500}"
            elif changed and result["exit_code"] is not None:
                cause = f"was made before {min(changed)} changed"
            else:
                self.results[command.number] = {name: result[name] for name in COLUMNS}
                continue
            fix = "Pass --retry-failed" if _failed(result) else "Delete that folder"
            raise PocketError(f"{path.parent} {cause}. {fix}, or choose another --out.")


def _failed(result: dict[str, Any]) -> bool:
    return result["exit_code"] != 0 or bool(result["error"])


def _read_result(path: Path) -> dict[str, Any]:
    try:
        version = (result := load_json(path))["version"]
        result.setdefault("outside", {})  # the first release recorded none
        if version == VERSION and not all(isinstance(result[k], KINDS[k]) for k in KINDS):
            raise TypeError("a value is of the wrong kind")
    except WRONG_VALUES as error:
        raise PocketError(
            f"{path} is damaged ({error!s:.300}). Delete its folder to redo it."
        ) from error
    refuse_newer(path, version, VERSION)
    return result
