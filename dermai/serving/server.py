"""`dermai serve`: the web page and the HTTP API."""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import cv2
import uvicorn
from fastapi import FastAPI, File, HTTPException, Query, UploadFile
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from pydantic import BaseModel, Field
from starlette.middleware.trustedhost import TrustedHostMiddleware

from dermai import NOTICE
from dermai.console import notice
from dermai.data.diagnoses import full_name
from dermai.data.images import decode
from dermai.errors import InputError, LimitError
from dermai.inference.answer import Pictures
from dermai.inference.predictor import Predictor
from dermai.parallel import single_threaded_libraries
from dermai.serving.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS, STALL_SECONDS, Lanes, UploadLimit
from dermai.serving.references import is_folder, load_predictor, look_up

SHUTDOWN_SECONDS = 5
POLL_SECONDS = 2
LOOPBACK = ("127.0.0.1", "localhost")
_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'"
)


class Evaluation(BaseModel):
    source: str
    images: int
    verdict: str
    reason: str


class Health(BaseModel):
    status: str = Field(description="ok, or degraded if there is a problem.")
    problem: str = Field(description="Why the champion cannot be loaded, or why the last prediction failed; or empty.")
    model: str = Field(description="The name of the model that answers.")
    version: str = Field(description="Its registered version.")
    evaluations: list[Evaluation] = Field(description="Its results on outside data.")


class Prediction(BaseModel):
    unfamiliar: bool = Field(description="The picture is unlike the training images. Show this before the rest.")
    unusable: str = Field(description="Why no answer should rest on this photo, or empty.")
    warning: str = Field(description="Text to show with the answer, or empty.")
    predicted: str = Field(description="The class under the model's decision rule. It need not be the likeliest.")
    probabilities: dict[str, float] = Field(description="By class, calibrated to the training data's class mix.")
    not_ruled_out: list[str] = Field(description="The conformal set, likeliest first.")
    names: dict[str, str] = Field(description="Each class's full name.")
    heatmap: str | None = Field(description="A PNG as a data URL, if explain=true.")
    mask: str | None = Field(description="The lesion's mask, as a PNG data URL, if mask=true.")
    evaluations: list[Evaluation] = Field(description="The model's results on outside data.")
    model: str = Field(description="The model's name.")
    version: str = Field(description="Its registered version.")
    notice: str = Field(NOTICE, description="The limit of this software's use.")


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
    app.state.problems = {}
    lanes = Lanes()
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
        """Which model is answering, and whether all is well."""
        problem = " ".join(app.state.problems.values())
        return Health(status="degraded" if problem else "ok", problem=problem, **_about(app.state.predictor))

    refusals: dict[int | str, dict[str, Any]] = {
        400: {"description": "Not a readable image"},
        408: {"description": f"The upload stalled for {STALL_SECONDS} seconds"},
        503: {"description": "The server failed, as when it runs out of memory"},
        413: {"description": f"More than {MAX_UPLOAD_BYTES >> 20} MB or {MAX_UPLOAD_PIXELS // 10**6} megapixels"},
    }

    @app.post("/predict", responses=refusals)
    async def predict(
        file: Annotated[UploadFile, File(description="A JPEG, PNG, TIFF, BMP, WebP or HEIC image.")],
        explain: Annotated[bool, Query(description="Also draw the heat map.")] = False,
        mask: Annotated[bool, Query(description="Also give the lesion's mask.")] = False,
    ) -> Prediction:
        """Classify the image in the multipart field "file". It is not kept."""
        try:
            prediction = await lanes.run(
                file.file,
                file.size or 0,
                partial(_predict, app.state.predictor, file, Pictures(heat=explain, mask=mask)),
            )
        except InputError as error:
            raise HTTPException(413 if isinstance(error, LimitError) else 400, str(error)) from error
        except (MemoryError, RuntimeError, cv2.error) as error:  # how the libraries say that memory ran out
            app.state.problems["predicting"] = f"The last prediction failed: {error!r}"
            raise HTTPException(503, "the server could not work on the image; it may be short of memory") from error
        app.state.problems.pop("predicting", None)
        return prediction

    return app


def _about(predictor: Predictor) -> dict[str, Any]:
    return {"model": predictor.model.name, "version": predictor.version, "evaluations": predictor.stored.evaluations}


def _data_url(png: bytes | None) -> str | None:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None


def _predict(predictor: Predictor, file: UploadFile, pictures: Pictures) -> Prediction:
    answer = predictor.answer(decode(file.file.read(), MAX_UPLOAD_PIXELS), pictures)
    return Prediction(
        **answer.record(),
        **_about(predictor),
        names={name: full_name(name) for name in predictor.classes},
        heatmap=_data_url(answer.heat),
        mask=_data_url(answer.mask),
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
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)).run(
            [listener]
        )
