"""Counting what a job would hold on each GPU, and running out where a real one would."""
