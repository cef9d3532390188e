"""The server's HTTP interface."""

import asyncio
import base64
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

import pocketrl
from pocketrl.base.errors import PocketError
from pocketrl.cloud import schemas, status, thin
from pocketrl.cloud.database import Unavailable
from pocketrl.cloud.metrics import Measured, Metrics
from pocketrl.cloud.service import Caller, Rejected, Service
from pocketrl.protocol.messages import MAX_BODY, RECEIPT_HEADER

log = logging.getLogger("pocketrl.cloud")

SMALL_BODY = 2**20  # for all but uploads
MAX_KEYS = 100
BODY_SECONDS = 120.0
SHORT_BODY, SHORT_SECONDS = 2**14, 30.0
OUTAGE_SECONDS = 2  # for which devices are asked to wait for the database
POLL_SECONDS = (0.002, 0.05)
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    code: {"model": schemas.Problem, "description": meaning}
    for code, meaning in {
        401: "The token is missing, wrong or revoked.",
        409: "Not for this fleet's mode, or nobody has joined yet.",
        412: "The server was restored. Send again each parcel whose receipt is above `held`.",
        413: "The body is too large. Split it, under new numbers.",
        422: "It can never be accepted. Do not send it again.",
        429: "Too many requests. Try again later.",
        503: "The database is unavailable. Try again later.",
    }.items()
}
PARTS: dict[str, object] = {}  # the schemas that such bodies refer to
SECURED: dict[str, Any] = {"security": [{"token": []}]}

Body = TypeVar("Body", bound=BaseModel)
Result = TypeVar("Result")

open_routes, routes = APIRouter(), APIRouter(responses=PROBLEMS)


def _taking(model: type[BaseModel]) -> dict[str, Any]:
    """Describe a body that the route reads itself: FastAPI would before checking the token."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    PARTS.update(schema.pop("$defs", {}))
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {**SECURED, "requestBody": body}


@open_routes.get("/health", operation_id="health")
def health(request: Request) -> dict[str, str]:
    """Say whether the server and its database answer."""
    with request.app.state.service.database.reading() as connection:
        connection.exec_driver_sql("SELECT 1")
    return {"status": "ok"}


@routes.post("/v1/join", response_model=schemas.Fleet, openapi_extra=_taking(schemas.Description))
async def join(request: Request) -> Response:
    """Get the fleet's description. The first device's becomes it, unless a policy file gave one."""
    return await _answer(request, Service.join, schemas.Description, SMALL_BODY)


@routes.post(
    "/v1/transitions", response_model=schemas.Receipt, openapi_extra=_taking(schemas.Upload)
)
async def upload_transitions(request: Request) -> Response:
    """Store transitions in a shared fleet, exactly once."""
    return await _answer(request, Service.store_transitions, schemas.Upload, MAX_BODY)


@routes.post("/v1/weights", response_model=schemas.Receipt, openapi_extra=_taking(schemas.Weights))
async def upload_weights(request: Request) -> Response:
    """Add a device's weights to a federated fleet's average, exactly once."""
    return await _answer(request, Service.store_weights, schemas.Weights, MAX_BODY)


@routes.post("/v1/sync", response_model=schemas.Release, openapi_extra=_taking(schemas.Report))
async def sync(request: Request) -> Response:
    """Report turns, and get the versions to run. A device must have joined with protocol 2."""
    service = request.app.state.service

    def answer(caller: Caller, body: bytearray) -> Response | tuple[Caller, schemas.Report]:
        report = _read(schemas.Report, body)
        waits = report.position and report.wait
        return (caller, report) if waits else JSONResponse(service.sync(caller, report))

    if isinstance(outcome := await _with_body(request, SMALL_BODY, answer), Response):
        return outcome
    caller, report = outcome
    caller = await _caught_up(service, caller, report.position, report.wait)
    return await run_in_threadpool(lambda: JSONResponse(service.sync(caller, report)))


@routes.post("/v1/thin", response_class=Response, openapi_extra=SECURED)
async def exchange_with_c_client(request: Request) -> Response:
    """Take the bytes of a C client's `upload`, and give those for its `reply`."""
    service = request.app.state.service
    reply = await _with_body(
        request, MAX_BODY, lambda caller, body: thin.exchange(service, caller, bytes(body))
    )
    return Response(reply, media_type="application/octet-stream")


@routes.post("/v1/egreedy", response_model=schemas.Answer, openapi_extra=_taking(schemas.Question))
async def egreedy(request: Request) -> Response:
    """Let a shared fleet's model choose an action."""
    return await _answer(request, Service.egreedy, schemas.Question, SMALL_BODY)


@routes.get(
    "/v1/model",
    response_model=schemas.FleetModel,
    responses={204: {"description": "It knows too little."}, 304: {"description": "Unchanged."}},
    openapi_extra=SECURED,
)
async def download_model(request: Request, asked: Annotated[schemas.Wanted, Query()]) -> Response:
    """Download the promoted version. Send its ETag as `If-None-Match` to skip an unchanged one."""
    service = request.app.state.service
    caller = await _caught_up(service, await _caller(request), asked.position, asked.wait)
    if (snapshot := await run_in_threadpool(service.model, caller, asked)) is None:
        return Response(status_code=204)
    version, body = snapshot.reply(planning=caller.promoted is None)
    headers = {"ETag": f'"{version}"'}
    if request.headers.get("If-None-Match", "").removeprefix("W/") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type="application/json")


@routes.get("/v1/policy", response_class=Response, openapi_extra=SECURED)
async def download_starting_policy(request: Request) -> Response:
    """Download the policy file that the fleet was made from, which has its network's layers."""
    data = await run_in_threadpool(request.app.state.service.origin, await _caller(request))
    return Response(data, media_type="application/octet-stream")


@routes.get("/", response_class=HTMLResponse, openapi_extra=SECURED)
def status_page(request: Request) -> Response:
    """Show fleets and devices. A browser asks for a viewer's token as the password."""
    service = request.app.state.service
    service.require_viewer(_token(request))
    view = _validated(status.View, dict(request.query_params))
    return HTMLResponse(status.page(service.database, view), headers=PAGE_HEADERS)


@routes.get("/metrics", response_class=Response, openapi_extra=SECURED)
def metrics(request: Request) -> Response:
    """Give Prometheus its figures. This needs a viewer's token."""
    request.app.state.service.require_viewer(_token(request))
    return Response(request.app.state.metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _token(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            token = password or user
    return token.strip()


async def _caller(request: Request) -> Caller:
    return await run_in_threadpool(_identify, request)


def _identify(request: Request) -> Caller:
    delivered = request.headers.get(RECEIPT_HEADER, "0")
    if not (delivered.isdecimal() and len(delivered) < 20):
        raise PocketError(f"{RECEIPT_HEADER} must be the `delivered` of the latest receipt.")
    return request.app.state.service.caller(_token(request), int(delivered))


async def _caught_up(service: Service, caller: Caller, position: int, seconds: float) -> Caller:
    """Wait for the fleet to learn from an upload."""
    (pause, longest), end = POLL_SECONDS, time.monotonic() + seconds
    while position and time.monotonic() < end:
        if current := await run_in_threadpool(service.caught_up, caller, position):
            return current
        await asyncio.sleep(pause := min(1.5 * pause, longest))
    return caller


async def _answer(
    request: Request, method: Callable[..., Any], model: type[BaseModel], limit: int
) -> Response:
    service = request.app.state.service
    return JSONResponse(
        await _with_body(request, limit, lambda who, body: method(service, who, _read(model, body)))
    )


async def _with_body(
    request: Request, limit: int, work: Callable[[Caller, bytearray], Result]
) -> Result:
    """Do `work` on a thread. Only a known device may send more than a short body.

    A short one is read before the token is checked, which spares a change of threads.
    """
    if int(request.headers.get("Content-Length", limit)) <= SHORT_BODY:
        body = await _body(request, SHORT_BODY, SHORT_SECONDS)
        return await run_in_threadpool(lambda: work(_identify(request), body))
    caller = await _caller(request)
    return await run_in_threadpool(work, caller, await _body(request, limit, BODY_SECONDS))


async def _body(request: Request, limit: int, seconds: float) -> bytearray:
    body = bytearray()
    too_large = Rejected(413, f"This body may hold {limit // 2**20} MiB at most.")
    if int(request.headers.get("Content-Length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (ClientDisconnect, TimeoutError):
        raise Rejected(408, "The body did not arrive.") from None
    return body


def _read(model: type[Body], body: bytearray) -> Body:
    # Parsed apart, and with few keys: `model_validate_json` copies the body into each error.
    try:
        message = from_json(body, cache_strings=False)
    except ValueError as error:
        raise PocketError(f"The body is not JSON: {error}.") from None
    if isinstance(message, dict) and len(message) > MAX_KEYS:
        raise PocketError(f"The body has more than {MAX_KEYS} keys, which is the limit.")
    return _validated(model, message)


def _validated(model: type[Body], message: object) -> Body:
    try:
        return model.model_validate(message)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        where = ".".join(map(str, first["loc"]))[:100] or "The body"
        raise PocketError(f"{where}: {first['msg']}.") from None


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        log.error("%s", error)
        error = Rejected(503, PROBLEMS[503]["description"], retry_after=OUTAGE_SECONDS)
    if not isinstance(error, Rejected):
        error = Rejected(422, str(error))
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    if error.status == 401:
        headers["WWW-Authenticate"] = _challenge(request)
    if getattr(request.scope.get("route"), "endpoint", None) is status_page:
        page = status.refusal(error.status, str(error))
        return HTMLResponse(page, error.status, headers | PAGE_HEADERS)
    return JSONResponse({"detail": str(error), **error.more}, error.status, headers)


def _challenge(request: Request) -> str:
    """At "Basic" a browser asks for a password, and hides the page that says the last was wrong."""
    was_wrong = "Authorization" in request.headers and "again" not in request.query_params
    return (
        "Bearer" if was_wrong or request.url.path.startswith("/v1/") else 'Basic realm="pocketrl"'
    )


def make_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield
        await run_in_threadpool(service.stop)

    app = FastAPI(
        title="pocketrl cloud",
        version=pocketrl.__version__,
        docs_url=None,  # these pages load their scripts from elsewhere
        redoc_url=None,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.metrics = service, Metrics(service)
    app.include_router(routes)
    app.include_router(open_routes)
    app.add_exception_handler(PocketError, _refuse)
    app.add_middleware(Measured, metrics=app.state.metrics)
    app.openapi()["components"]["schemas"] |= PARTS
    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app
