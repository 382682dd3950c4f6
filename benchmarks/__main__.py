"""Runs the benchmarks and writes their table."""

import argparse
import json
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.measure import Result, Row
from benchmarks.works.cluster import cluster
from benchmarks.works.everyday import everyday
from benchmarks.works.predicting import predicting, serving
from benchmarks.works.scale import scale
from benchmarks.works.training import features, fine_tuning, time_to_model
from dermai.parallel import CORES

USUAL = (time_to_model, features, fine_tuning, predicting, serving, everyday)
WORKS = {work.__name__: work for work in (*USUAL, cluster, scale)}


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    units = [unit for unit in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16") if unit in info.split()]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{CORES} cores of {name[1] if name else platform.machine()} ({', '.join(units)}), {memory:.0f} GB"


def cell(result: Result) -> str:
    value = f"{result.value:.3g}" if result.value < 1000 else f"{result.value:,.0f}"
    notes = ", ".join(filter(None, [result.note, result.gigabytes and f"{result.gigabytes:.1f} GB"]))
    return f"{value} ({notes})" if notes else value


def table(rows: list[Row]) -> str:
    lines = ["| Work | Unit | DermAI | Peers | Ratio | Target |", "|---" * 6 + "|"]
    for row in rows:
        peers = "; ".join(f"{name} {cell(result)}" for name, result in row.results.items() if name != "DermAI")
        ratio = f"{row.ratio:.2f}x" if row.ratio else ""
        lines.append(f"| {' | '.join([row.work, row.unit, cell(row.results['DermAI']), peers, ratio, row.target])} |")
    heading = f"Written by `python -m benchmarks` on {hardware()}. Brackets give the largest process's peak memory."
    return "\n".join(["# Benchmark results", "", heading, "", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HAM10000, as a folder or a zip")
    parser.add_argument(
        "works",
        nargs="*",
        help=f"any of {', '.join(WORKS)}; by default, those of the first six that are not yet measured",
    )
    parser.add_argument("--folder", type=Path, default=Path(".dermai/benchmarks"), help="for inputs and measurements")
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"there is no work {min(unknown)}")
    inputs = Inputs(options.data, options.folder.resolve())
    rows = []
    for name, work in WORKS.items():
        path = inputs.folder / f"{name}.json"
        if name in options.works or (work in USUAL and not options.works and not path.exists()):
            path.write_text(json.dumps([asdict(row) for row in work(inputs)]))
        for row in json.loads(path.read_text()) if path.exists() else []:
            rows.append(Row(**row | {"results": {key: Result(**value) for key, value in row["results"].items()}}))
    Path(__file__).with_name("results.md").write_text(table(rows))
    print(table(rows))


if __name__ == "__main__":
    main()
