"""Metrics, statistics and the report, all from stored predictions."""
