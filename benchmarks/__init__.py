"""Measurements of whole installs, with real processes. docs/benchmarks.md has the figures."""
