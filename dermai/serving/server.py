"""`dermai serve`: the web page and the HTTP API."""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, File, HTTPException, Query, UploadFile
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from pydantic import BaseModel, Field
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dermai import NOTICE
from dermai.console import notice
from dermai.data.diagnoses import full_name
from dermai.data.images import decode
from dermai.errors import InputError, LimitError
from dermai.inference.predictor import Predictor
from dermai.parallel import CORES, single_threaded_libraries
from dermai.serving.references import is_folder, load_predictor, look_up

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOAD_PIXELS = 64_000_000
POLL_SECONDS = 2
LOOPBACK = ("127.0.0.1", "localhost")
_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'"
)


class Health(BaseModel):
    status: str = "ok"
    model: str
    version: str


class Prediction(BaseModel):
    unfamiliar: bool = Field(description="The picture is unlike the training images. Show this before the rest.")
    warning: str = Field(description="Text to show with the answer, or empty.")
    predicted: str = Field(description="The class under the model's decision rule. It need not be the likeliest.")
    probabilities: dict[str, float] = Field(description="By class, calibrated to the training data's class mix.")
    not_ruled_out: list[str] = Field(description="The conformal set, likeliest first.")
    names: dict[str, str] = Field(description="Each class's full name.")
    heatmap: str | None = Field(description="A PNG as a data URL, if explain=true.")
    model: str = Field(description="The model's name.")
    version: str = Field(description="Its registered version.")
    notice: str = Field(NOTICE, description="The limit of this software's use.")


class UploadLimit:
    """Refuses a body past the limit by its header, or as it streams in."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared, received = int(dict(scope.get("headers", [])).get(b"content-length", 0)), 0

        async def counted() -> Message:
            nonlocal received
            message = await receive() if declared <= MAX_UPLOAD_BYTES else {}
            received += len(message.get("body", b""))
            if max(declared, received) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the upload is larger than {MAX_UPLOAD_BYTES >> 20} MB")
            return message

        await self.app(scope, counted, send)


async def _follow(app: FastAPI, ref: str | None) -> None:
    """A new version is loaded beside the old one, which answers until the swap."""
    trouble = ""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        try:
            uri = (await asyncio.to_thread(look_up, ref))["uri"]
            if uri != app.state.predictor.version:
                app.state.predictor = await asyncio.to_thread(load_predictor, uri)
                notice(f"Now serving {app.state.predictor.model.name} ({uri}).")
        except Exception as error:  # whatever ails the registry, the loaded model goes on answering
            if trouble != (trouble := str(error)):
                notice(f"Still serving {app.state.predictor.version}: {error}")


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
    workers = ThreadPoolExecutor(CORES)  # also the bound on decoded images in memory
    templates = Environment(loader=PackageLoader("dermai.serving"), autoescape=True)

    def page(name: str, **values: Any) -> HTMLResponse:
        text = templates.get_template(name).render(notice=NOTICE, **values)
        return HTMLResponse(text, headers={"Content-Security-Policy": _POLICY})

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return page("page.html", predictor=app.state.predictor)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return page("docs.html", api=app.openapi())

    @app.get("/health")
    async def health() -> Health:
        """Which model is answering."""
        return Health(model=app.state.predictor.model.name, version=app.state.predictor.version)

    refusals: dict[int | str, dict[str, Any]] = {
        400: {"description": "Not a readable image"},
        413: {"description": f"More than {MAX_UPLOAD_BYTES >> 20} MB or {MAX_UPLOAD_PIXELS // 10**6} megapixels"},
    }

    @app.post("/predict", responses=refusals)
    async def predict(
        file: Annotated[UploadFile, File(description="A JPEG, PNG, TIFF, BMP or WebP image.")],
        explain: Annotated[bool, Query(description="Also draw the heat map.")] = False,
    ) -> Prediction:
        """Classify the image in the multipart field "file". It is not kept."""
        return await asyncio.get_running_loop().run_in_executor(workers, _predict, app.state.predictor, file, explain)

    return app


def _predict(predictor: Predictor, file: UploadFile, explain: bool) -> Prediction:
    try:
        answer = predictor.answer(decode(file.file.read(), MAX_UPLOAD_PIXELS), explain)
    except InputError as error:
        raise HTTPException(413 if isinstance(error, LimitError) else 400, str(error)) from error
    return Prediction(
        **answer.record(),
        names={name: full_name(name) for name in predictor.classes},
        heatmap=f"data:image/png;base64,{base64.b64encode(answer.heat).decode()}" if answer.heat else None,
        model=predictor.model.name,
        version=predictor.version,
    )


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
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
