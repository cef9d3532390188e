"""The server's figures for Prometheus."""

import time
from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pocketrl.cloud import listings
from pocketrl.cloud.service import Service

GAUGES = {
    "devices": "Devices that hold a token.",
    "transitions": "Transitions that the fleet's devices have delivered, less any rolled back.",
    "experience": "Transitions behind the fleet's last saved model.",
    "backlog": "Transitions that devices last said they still hold.",
}


class Metrics:
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, prometheus.CollectorRegistry()
        self.requests = prometheus.Histogram(
            "pocketrl_request_seconds",
            "Time taken to answer.",
            ("route", "status"),
            registry=self._registry,
        )
        prometheus.ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        with self._service.database.reading() as connection:
            fleets = listings.fleet_rows(connection)
        for name, meaning in GAUGES.items():
            gauge = GaugeMetricFamily(f"pocketrl_fleet_{name}", meaning, labels=["fleet"])
            for fleet in fleets:
                gauge.add_metric([fleet["name"]], fleet[name])
            yield gauge
        seconds = self._service.planner.seconds
        yield CounterMetricFamily("pocketrl_planning_seconds", "Time spent learning.", seconds)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class Measured:
    """Middleware that times each request, by its route and not its path, so labels stay few."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                took = time.perf_counter() - start
                self.metrics.requests.labels(route, message["status"]).observe(took)
            await send(message)

        await self.app(scope, receive, timed)
