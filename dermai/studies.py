"""`dermai study`: runs one of the studies' DVC pipelines."""

from dermai.files import write_text
from dermai.init import PIPELINES, run_tool
from dermai.workspace import require_root


def run_study(name: str) -> int:
    """Bring the models up to date, run the study's pipeline, then add its results to the report."""
    root = require_root()
    pipeline = root / "studies" / name / "dvc.yaml"
    if not pipeline.exists():
        write_text(pipeline, (PIPELINES / "studies" / f"{name}.yaml").read_text())
    return run_tool("dvc", "repro", str(pipeline), folder=root) or run_tool("dvc", "repro", folder=root)
