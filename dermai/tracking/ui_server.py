"""MLflow's server as `dermai ui` runs it, through the entry point `mlflow.app`."""

import json
import os
import re

from fastapi import FastAPI
from flask import Response, jsonify, request
from mlflow import MlflowClient
from mlflow.server import app as flask_app
from mlflow.server.fastapi_app import app

from dermai.tracking.ui import START_PAGE, STORE_URI

# Only the page sees what follows the # of an address, so it redirects itself. The first line keeps MLflow's assistant
# from opening over the scores.
_SCRIPT = """<head><script>
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
if (!location.hash) location.replace({start});
</script>"""


def create_app() -> FastAPI:
    flask_app.before_request(_ignore_cached_page)
    flask_app.before_request(_keep_registered_models)
    flask_app.after_request(_add_script)
    return app


def _ignore_cached_page() -> None:
    """A browser may hold the page of a plain MLflow server that ran on this port."""
    if request.path == "/":
        request.environ.pop("HTTP_IF_NONE_MATCH", None)
        request.environ.pop("HTTP_IF_MODIFIED_SINCE", None)


def _add_script(response: Response) -> Response:
    if request.path == "/" and response.status_code == 200:
        script = _SCRIPT.format(start=json.dumps(os.environ[START_PAGE]))
        response.direct_passthrough = False
        response.set_data(response.get_data(as_text=True).replace("<head>", script, 1))
        response.headers["Cache-Control"] = "no-store"
    return response


def _keep_registered_models() -> tuple[Response, int] | None:
    """A version holds no files of its own, so deleting its logged model would break it."""
    match = re.search(r"/logged-models/(m-\w+)$", request.path)
    if request.method != "DELETE" or not match:
        return None
    client = MlflowClient(os.environ[STORE_URI], os.environ[STORE_URI])
    versions = client.search_model_versions(f"run_id = '{client.get_logged_model(match[1]).source_run_id}'")
    if not versions:
        return None
    names = ", ".join(f"{item.name} version {item.version}" for item in versions)
    message = f"This model holds the files of {names}. Delete those versions first."
    return jsonify(error_code="INVALID_STATE", message=message), 400
