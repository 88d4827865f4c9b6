"""Figures of runs, sweeps, diagnoses and comparisons."""
