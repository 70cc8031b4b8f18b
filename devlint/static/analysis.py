"""Run the abstract interpreter over one file, with every rule observing it."""

from __future__ import annotations

from devlint.static.diagnostic import Analysis, Sources


def analyse(path: str, sources: Sources) -> Analysis:
    """Check the file at this absolute path. The result depends on it and on what it imports, and on nothing else."""
    raise NotImplementedError
