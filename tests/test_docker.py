"""What can be checked of docker/ without an engine."""

import re
import shutil

import httpx
import pytest
from ruamel.yaml import YAML
from support import REPOSITORY, Workspace

COMPOSE = YAML(typ="safe").load(REPOSITORY / "docker/compose.yaml")


def test_compose_publishes_on_loopback_and_builds_targets_that_exist():
    targets = re.findall(r"^FROM \S+ AS (\S+)", (REPOSITORY / "docker/Dockerfile").read_text(), re.MULTILINE)
    services = COMPOSE["services"].values()
    assert {port.split(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {service["build"]["target"] for service in services if "build" in service} <= set(targets)


@pytest.mark.slow
def test_the_pipeline_script_and_the_api_against_an_mlflow_server(workspace, test_images, tmp_path):
    shutil.rmtree(workspace.root / "mlruns")
    server = Workspace(tmp_path / "server", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    command = "mlflow", "server", "--backend-store-uri", "sqlite:///store.db", "--workers", "1"
    with server.server(*command) as (uri, _):
        settings = {"MLFLOW_TRACKING_URI": uri, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        workspace.environment |= settings
        assert "is now the champion" in workspace.run("sh", REPOSITORY / "docker/pipeline.sh").stdout
        assert not (workspace.root / "mlruns/mlflow.db").exists()
        with Workspace(tmp_path / "empty", **settings).server("dermai", "serve") as (url, _):
            answer = httpx.post(f"{url}/predict", files={"file": next(test_images.rglob("*.png")).read_bytes()})
            assert answer.json()["version"] == "models:/dermai/1"
