"""Turning a failure into a report. Nothing here runs until something has gone wrong."""
