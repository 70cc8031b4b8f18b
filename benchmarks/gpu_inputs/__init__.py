"""Benchmarks of `pytest --devlint-gpu-inputs`. README.md has the method and the results."""
