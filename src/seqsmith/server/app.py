"""The routes."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

import seqsmith
from seqsmith.machine import usable_cores
from seqsmith.server import openai, predictions
from seqsmith.server import openapi as description
from seqsmith.server.errors import Refusal, as_refusal
from seqsmith.server.middleware import EVENTS, Gate, Metrics, Sites
from seqsmith.server.openai import Completion, event_stream
from seqsmith.server.openapi import KEY_ERRORS, MODEL_ERRORS, WORK_ERRORS
from seqsmith.server.registry import FINGERPRINT_HEADER, Corpora, Models, Registry, read_corpora
from seqsmith.server.requests import Budget, CompletionRequest, EmbeddingRequest, PredictRequest, ScoreRequest
from seqsmith.server.settings import KEY_VARIABLE, ServingSettings
from seqsmith.server.workers import Work, Workers
from seqsmith.settings import build

_JSON = "application/json"

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def create_app(
    models: Models, *, novel: Corpora = (), lexicon: Corpora = (), api_key: str | None = None, **settings: Any
) -> FastAPI:
    """The server as an ASGI app, to run with any ASGI server or to mount in another app.

    `models` is a path, a list of paths, or a mapping of names to paths; so are `novel` and `lexicon`.
    `api_key` defaults to the variable SEQSMITH_API_KEY. The other keywords mirror the
    flags of `seqsmith serve --help`.
    """
    limits = build(ServingSettings, settings)
    key = (os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key).strip()
    sites, metrics = Sites(limits.allow_host, limits.allow_origin, bool(key)), Metrics()
    registry = Registry(models, metrics, limits.watch, lexicon)
    corpora = read_corpora(novel, registry.all())
    workers = limits.workers or usable_cores()
    places = workers + limits.queue

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        registry.watch()
        yield
        registry.stop_watching()

    async def refuse(request: Request, error: Exception) -> Response:
        return as_refusal(error).response()

    app = FastAPI(
        title="Seqsmith",
        version=seqsmith.__version__,
        docs_url=None,  # FastAPI's two pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers={HTTPException: refuse, RequestValidationError: refuse},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Gate, settings=limits, places=places, key=key, sites=sites, metrics=metrics)
    if sites.origins:  # outside the gate: a preflight has no key, and a page must be able to read a refusal
        app.add_middleware(
            CORSMiddleware,
            allow_origins=sites.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[FINGERPRINT_HEADER, "Retry-After"],
        )
    app.state.registry, app.state.keyed = registry, bool(key)
    _add_computing(app, registry, corpora, limits, Workers(workers, places), metrics)
    _add_reporting(app, registry, metrics)
    add_playground(app)

    def openapi(usual: Callable[[], dict[str, Any]] = app.openapi) -> dict[str, Any]:
        description.complete(document := usual(), limits, bool(key))
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _add_computing(
    app: FastAPI,
    registry: Registry,
    corpora: dict[str, Any],
    limits: ServingSettings,
    workers: Workers,
    metrics: Metrics,
) -> None:
    streamed = description.as_events(EVENTS)

    @app.post("/v1/completions", response_model=description.Completion, responses=WORK_ERRORS | streamed)
    async def complete(body: CompletionRequest, request: Request) -> Response:
        """Continue prompts with a language model, by OpenAI's protocol."""
        served = registry.find(body.model)
        completion = Completion(served, body, Budget(limits), corpora.get(served.name), metrics.symbols)
        warnings, key = completion.warnings, completion.batch_key
        if not body.stream:
            answer = await workers.finish(request, completion.whole(), warnings, key)
            return Response(answer, headers=served.headers, media_type=_JSON)
        turns = workers.turns(request, completion.events(), warnings, key, eager=True)
        first = await anext(turns)  # before the status, so that bad settings get their 400
        headers = served.headers | {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(event_stream(first, turns), headers=headers, media_type=EVENTS)

    @app.post("/v1/chat/completions", include_in_schema=False)
    async def chat() -> Response:
        """What OpenAI's clients try first."""
        raise Refusal(404, "not_found", "these models do not chat; send a prompt to /v1/completions")

    async def run(work: Callable[..., Work], body: Any, request: Request) -> Response:
        served = registry.find(body.model)
        warnings: list[str] = []
        answer = await workers.finish(request, work(served, body, Budget(limits), warnings), warnings)
        metrics.inputs.labels(served.name).inc(len(body.inputs))
        return Response(answer, headers=served.headers, media_type=_JSON)

    @app.post("/v1/embeddings", response_model=description.Embeddings, responses=WORK_ERRORS)
    async def embed(body: EmbeddingRequest, request: Request) -> Response:
        """A language model's vector for each text, by OpenAI's protocol."""
        return await run(openai.embed, body, request)

    async def count_inputs(request: Request) -> None:
        """Runs before the body is validated, which would make an object of each input."""
        with suppress(ValueError, RecursionError, TypeError, KeyError):  # validation will say what is wrong
            if isinstance(given := (await request.json())["inputs"], list):
                Budget(limits).check("max_inputs", len(given), "the number of inputs", "inputs", "Send fewer")

    listed: dict[str, Any] = {"responses": WORK_ERRORS, "dependencies": [Depends(count_inputs)]}

    @app.post("/v1/predict", response_model=description.Predictions, **listed)
    async def predict(body: PredictRequest, request: Request) -> Response:
        """Translate, tag, segment, classify or rank: one result for each input."""
        return await run(predictions.predict, body, request)

    @app.post("/v1/score", response_model=description.Scores, **listed)
    async def score(body: ScoreRequest, request: Request) -> Response:
        """The log-probability of each text, or of each answer given its input."""
        return await run(predictions.score, body, request)


def _add_reporting(app: FastAPI, registry: Registry, metrics: Metrics) -> None:
    def answer(value: object) -> Response:
        return Response(to_json(value, inf_nan_mode="null"), media_type=_JSON)

    @app.get("/v1/models", response_model=description.ModelList, responses=KEY_ERRORS)
    async def list_models() -> Response:
        """The models that are served."""
        registry.watch()
        return answer({"object": "list", "data": [served.to_json() for served in registry.all()]})

    @app.get("/v1/models/{model:path}", response_model=description.ModelCard, responses=MODEL_ERRORS)
    async def retrieve_model(model: str) -> Response:
        """One model."""
        return answer(registry.find(model).to_json())

    @app.head("/healthz", include_in_schema=False)  # as many monitors ask
    @app.get("/healthz", response_model=description.Health)
    async def health() -> Response:
        """Answers once the models are loaded, however full the queue is."""
        return answer({"status": "ok"})

    @app.get(
        "/metrics", response_class=Response, responses=KEY_ERRORS | description.text_response("text/plain")
    )
    async def report_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def add_playground(app: FastAPI) -> None:
    folder = Path(__file__).parent / "static"
    for path in sorted(folder.rglob("*")):
        if path.suffix in _TYPES:
            name = path.relative_to(folder).as_posix()
            app.add_route("/" if name == "index.html" else f"/static/{name}", _route(path))


def _route(path: Path) -> Callable[[Request], Awaitable[Response]]:
    content = path.read_bytes()

    async def answer(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[path.suffix])

    return answer
