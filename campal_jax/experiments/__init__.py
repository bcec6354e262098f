"""Runs with a simulated annotator: one run, sweeps of runs, and their reports."""
