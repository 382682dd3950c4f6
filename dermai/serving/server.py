"""`dermai serve`: the web page and the HTTP API."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

import cv2
import uvicorn
from fastapi import FastAPI, File, HTTPException, Query, UploadFile
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader
from starlette.middleware.trustedhost import TrustedHostMiddleware

from dermai import NOTICE
from dermai.console import notice
from dermai.data.images import decode
from dermai.errors import InputError, LimitError
from dermai.inference.answer import Answer, Pictures
from dermai.inference.predictor import Predictor
from dermai.parallel import single_threaded_libraries
from dermai.serving.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS, STALL_SECONDS, Lanes, UploadLimit
from dermai.serving.references import is_folder, load_predictor, look_up
from dermai.serving.replies import Failure, Health, ModelFacts, Prediction, about, model_facts, prediction

SHUTDOWN_SECONDS = 5
POLL_SECONDS = 2
MAX_FILES = 100
LOOPBACK = ("127.0.0.1", "localhost")
_POLICY = "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"


async def _follow(app: FastAPI, ref: str | None) -> None:
    """A new version is loaded beside the old one, which answers until the swap."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        try:
            found = await asyncio.to_thread(look_up, ref)
            uri = found["uri"]
            if uri != app.state.predictor.version:
                app.state.predictor = await asyncio.to_thread(load_predictor, uri)
                notice(f"Now serving {app.state.predictor.model.name} ({uri}).")
            app.state.predictor.stored = replace(app.state.predictor.stored, evaluations=found["evaluations"])
            app.state.problems.pop("loading", None)
        except Exception as error:  # whatever ails the registry, the loaded model goes on answering
            problem = f"Cannot load {ref or 'the champion'}, and still serving {app.state.predictor.version}: {error}"
            if problem != app.state.problems.get("loading"):
                notice(problem)
            app.state.problems["loading"] = problem


def make_app(ref: str | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        following = None if is_folder(ref) else asyncio.create_task(_follow(app, ref))
        yield
        if following:
            following.cancel()

    # FastAPI's own docs pages load their scripts from the internet.
    app = FastAPI(title="DermAI", description=NOTICE, version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.predictor = load_predictor(ref)
    app.add_middleware(UploadLimit)
    app.mount("/static", StaticFiles(packages=[("dermai.serving", "static")]))
    app.state.problems = {}
    lanes = Lanes()
    templates = Environment(loader=PackageLoader("dermai.serving"), autoescape=True)

    def page(name: str, **values: Any) -> HTMLResponse:
        text = templates.get_template(name).render(notice=NOTICE, **values)
        return HTMLResponse(text, headers={"Content-Security-Policy": _POLICY})

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return page("page.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return page("docs.html", api=app.openapi(), facts=model_facts(app.state.predictor))

    @app.get("/health")
    async def health() -> Health:
        """Which model is answering, and whether all is well."""
        problem = " ".join(app.state.problems.values())
        return Health(status="degraded" if problem else "ok", problem=problem, **about(app.state.predictor))

    @app.get("/model")
    async def model() -> ModelFacts:
        """The model's classes, and how far it can be trusted."""
        return model_facts(app.state.predictor)

    refusals: dict[int | str, dict[str, Any]] = {
        400: {"description": "Not a readable image"},
        408: {"description": f"The upload stalled for {STALL_SECONDS} seconds"},
        503: {"description": "The server failed, as when it runs out of memory"},
        413: {"description": f"Over {MAX_UPLOAD_BYTES >> 20} MB, {MAX_UPLOAD_PIXELS // 10**6} MP or {MAX_FILES} files"},
    }

    async def answer(predictor: Predictor, file: UploadFile, pictures: Pictures) -> Answer | Failure:
        def work() -> Answer:
            return predictor.answer(decode(file.file.read(), MAX_UPLOAD_PIXELS), pictures)

        name = file.filename or ""
        try:
            result = await lanes.run(file.file, file.size or 0, work)
        except InputError as error:
            return Failure(file=name, status=413 if isinstance(error, LimitError) else 400, detail=str(error))
        except (MemoryError, RuntimeError, cv2.error) as error:  # how the libraries say that memory ran out
            app.state.problems["predicting"] = f"The last prediction failed: {error!r}"
            detail = "the server could not work on the image; it may be short of memory"
            return Failure(file=name, status=503, detail=detail)
        app.state.problems.pop("predicting", None)
        return result

    @app.post("/predict", responses=refusals)
    async def predict(
        file: Annotated[list[UploadFile], File(description="A JPEG, PNG, TIFF, BMP, WebP or HEIC image.")],
        explain: Annotated[bool, Query(description="Also draw the heat map.")] = False,
        mask: Annotated[bool, Query(description="Also give the lesion's mask.")] = False,
        previews: Annotated[bool, Query(description="Also draw the photo, its outline and the model's input.")] = False,
        joint: Annotated[
            bool, Query(description="The files show one lesion. Give one answer, without pictures.")
        ] = False,
    ) -> Prediction | list[Prediction | Failure]:
        """Classify the image in the multipart field "file". It is not kept.

        If the field is repeated, the reply is a list in the same order. A file that fails then has only "file",
        "status" and "detail".
        """
        if len(file) > MAX_FILES:
            raise HTTPException(413, f"a request takes up to {MAX_FILES} files")
        predictor = app.state.predictor  # one model answers them all, even if the champion changes meanwhile
        pictures = Pictures() if joint else Pictures(heat=explain, mask=mask, previews=previews)
        names = [item.filename or "" for item in file]
        results = await asyncio.gather(*(answer(predictor, item, pictures) for item in file))
        if len(file) > 1 and not joint:
            return [
                result if isinstance(result, Failure) else prediction(predictor, name, result)
                for name, result in zip(names, results, strict=True)
            ]
        answers = []
        for result in results:
            if isinstance(result, Failure):
                raise HTTPException(result.status, f"{result.file}: {result.detail}" if joint else result.detail)
            answers.append(result)
        return prediction(predictor, ", ".join(names), predictor.join(answers) if joint else answers[0])

    return app


def run_server(ref: str | None, host: str, port: int) -> None:
    app = make_app(ref)
    if host in LOOPBACK:  # so that another site cannot reach it under a name that points here
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK)
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from error
    notice(f"Serving {app.state.predictor.model.name} ({app.state.predictor.version}) at http://{host}:{port}")
    with single_threaded_libraries():
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)).run(
            [listener]
        )
