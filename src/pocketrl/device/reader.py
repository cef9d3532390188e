"""Takes one observation: each sensor read once, none allowed to hang the agent."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from pocketrl.base.errors import unknown
from pocketrl.device import platforms
from pocketrl.device import sensors as built_in
from pocketrl.device.awaiting import finished
from pocketrl.device.sensor import ClockSensor, MissingSensor, Sensor, SensorError, State
from pocketrl.policy import Inputs, PocketError

log = logging.getLogger("pocketrl")

MAX_STUCK = 4  # threads that one sensor may leave hanging before it is no longer called


class Reader:
    """An agent's sensors, and the values that its app has pushed."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        if not isinstance(sensors, Sequence) or not sensors:
            raise PocketError("sensors must be a list with at least one sensor.")
        self.sensors = list(sensors)
        self.known: dict[str, Sensor] = {}  # with their sources
        for sensor in self.sensors:
            self._enrol(sensor)
        if len(set(self.sensors)) < len(self.sensors):
            raise PocketError(f"A sensor is listed twice in {self.sensors}.")
        self.inputs = Inputs(tuple(field for sensor in sensors for field in sensor.fields))
        self._plain = [
            each
            for each in self.sensors
            if each.read and each.timeout and not (each.sources or each.optional)
        ]
        self.pushed: dict[str, tuple[Any, float]] = {}
        self._warned_of_power = False
        self._helper: _Helper | None = None
        self._stuck: dict[str, list[threading.Thread]] = {}

    def _enrol(self, sensor: Sensor) -> None:
        if not isinstance(sensor, Sensor):
            raise PocketError(
                f"{sensor!r} is not a sensor. Use one such as sensors.battery, or make one with "
                "Sensor(name, function, low=, high=)."
            )
        if self.known.setdefault(sensor.name, sensor) is not sensor:
            raise PocketError(f"Two sensors are named {sensor.name!r}. Rename one.")
        for source in sensor.sources:
            self._enrol(source)

    def push(self, values: Mapping[str, Any], now: float) -> None:
        for name, value in values.items():
            self._prepare(self._named(name), value)
        self.pushed.update((name, (value, now)) for name, value in values.items())

    def observe(self, now: float, given: Mapping[str, Any]) -> list[float]:
        """Return the raw numbers of every sensor. Those in `given` are not read."""
        taken = {name: self._prepare(self._named(name), value) for name, value in given.items()}
        if not given:  # one trip to the helper thread costs less than one for each sensor
            together = [each for each in self._plain if each.name not in self.pushed]
            for sensor, value in zip(together, self._read_in_time(together), strict=True):
                taken[sensor.name] = self._prepare(sensor, value)
        return [x for sensor in self.sensors for x in self._take(sensor, now, taken)]

    def on_battery(self, now: float) -> bool:
        """Whether the device runs on a battery. One that cannot tell counts as doing so."""
        sensor = self._named("charging")
        try:  # not by `_take`, which would hide why an optional one has no reading
            numbers = self._prepare(sensor, self._read(sensor, now, {}))
            return sensor.reading(numbers) is None or not numbers[0]
        except SensorError as error:
            if platforms.has_no_battery(error):
                return False
            if not self._warned_of_power:
                self._warned_of_power = True
                log.warning("Not training, since this device may be on battery. %s", error)
            return True

    def state(self, numbers: Sequence[float]) -> State:
        state, start = State(), 0
        for sensor in self.sensors:
            end = start + sensor.size + sensor.optional
            state[sensor.name], start = sensor.reading(numbers[start:end]), end
        return state

    @property
    def labels(self) -> dict[str, list[str]]:
        """The names of the categories of each sensor that names them."""
        return {each.name: list(map(str, each.labels)) for each in self.sensors if each.labels}

    def close(self) -> None:
        if self._helper:
            self._helper.jobs.put(None)
        self._helper = None

    def _named(self, name: str) -> Sensor:
        if name not in self.known and name != "charging":
            raise unknown("sensor", name, self.known)
        return self.known.get(name, built_in.charging)

    def _take(self, sensor: Sensor, now: float, taken: dict[str, list[float]]) -> list[float]:
        if sensor.name not in taken:
            try:
                value = self._read(sensor, now, taken)
            except SensorError as error:
                if not sensor.optional:
                    raise
                log.debug("%s", error)
                value = None
            taken[sensor.name] = self._prepare(sensor, value)
        return taken[sensor.name]

    def _read(self, sensor: Sensor, now: float, taken: dict[str, list[float]]) -> Any:
        name = sensor.name
        if name in self.pushed:
            value, when = self.pushed[name]
            if now - when > sensor.max_age:
                raise SensorError(
                    f"The value pushed for sensor {name!r} is {now - when:,.0f} s old, and its "
                    f"max_age is {sensor.max_age:g} s. Push a new one."
                )
            return value
        if sensor.read is None:
            raise MissingSensor(f"Sensor {name!r} has no value yet. Call agent.push({name}=...).")
        if isinstance(sensor, ClockSensor):
            return sensor.read(time.localtime(now))
        arguments = [source.reading(self._take(source, now, taken)) for source in sensor.sources]
        if sensor.optional and None in arguments:
            return None
        if sensor.timeout is None:
            return _guarded(sensor, sensor.read, *arguments)
        return self._read_in_time([sensor], *arguments)[0]

    def _read_in_time(self, sensors: list[Sensor], *arguments: Any) -> list[Any]:
        if not sensors:
            return []
        for name, threads in self._stuck.items():
            threads[:] = [thread for thread in threads if thread.is_alive()]
            if len(threads) >= MAX_STUCK and any(sensor.name == name for sensor in sensors):
                raise SensorError(f"Sensor {name!r} still hangs in {len(threads)} earlier reads.")
        if self._helper is None or not self._helper.is_alive():
            self._helper = _Helper()
        helper = self._helper
        try:
            return helper.read(sensors, arguments)
        except SensorError:
            raise
        except BaseException as stopped:
            self.close()  # its late answer must never pass for another sensor's
            sensor = helper.current[0]
            self._stuck.setdefault(sensor.name, []).append(helper)
            if not isinstance(stopped, Empty):
                raise
            raise SensorError(
                f"Sensor {sensor.name!r} gave no reading in {sensor.timeout:g} s. If it is only "
                "slow, give it a longer timeout=."
            ) from None

    def _prepare(self, sensor: Sensor, value: Any) -> list[float]:
        if sensor.preprocess and not (sensor.optional and value is None):
            value = _guarded(sensor, sensor.preprocess, value)
        return sensor.numbers(value)


class _Helper(threading.Thread):
    """Calls sensors. It is a daemon, so one that hangs cannot keep the process alive."""

    def __init__(self) -> None:
        super().__init__(name="pocketrl sensors", daemon=True)
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self._results: SimpleQueue[list[Any] | SensorError] = SimpleQueue()
        self.start()

    def read(self, sensors: list[Sensor], arguments: Sequence[Any]) -> list[Any]:
        """Return their readings. Raise `Empty` once the `current` one is past its timeout."""
        self.current = sensors[0], time.monotonic()
        self.jobs.put((sensors, arguments))
        wait = min(sensor.timeout or 0 for sensor in sensors)
        while True:
            try:
                result = self._results.get(timeout=wait)
            except Empty:
                sensor, since = self.current
                if (left := since + (sensor.timeout or 0) - time.monotonic()) <= 0:
                    raise
                wait = min(wait, max(left, 0.01))
                continue
            if isinstance(result, SensorError):
                raise result
            return result

    def run(self) -> None:
        for sensors, arguments in iter(self.jobs.get, None):
            values = []
            try:
                for sensor in sensors:
                    self.current = sensor, time.monotonic()
                    values.append(_guarded(sensor, sensor.read, *arguments))
                self._results.put(values)
            except SensorError as error:
                self._results.put(error)


def _guarded(sensor: Sensor, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return finished(function(*arguments))
    except SensorError:
        raise
    except Exception as error:
        raise SensorError(f"Sensor {sensor.name!r} failed with {error!r}.") from error
