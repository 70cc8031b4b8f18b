"""All of `devlint check` around the analysis: which files, with which settings, cached, in parallel, and filtered.

Nothing here imports libcst or the analysis until a file has to be checked, so a run from the cache loads neither.
"""

from devlint.static.driver.project import check_paths

__all__ = ["check_paths"]
