"""Writes reports/index.html, with its figures and tables."""

from dermai.config import Config
from dermai.report.page import write_report


def run(config: Config) -> None:
    write_report(config)
