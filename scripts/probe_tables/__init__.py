"""Write the tables that `devlint check` reads, by calling torch on simulated GPUs: `python -m scripts.probe_tables`.

A fact enters a table only where a call showed it. What no sample can call is left out, and is unknown to `check`.
"""
