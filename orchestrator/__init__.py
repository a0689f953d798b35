"""Grids of trials: planning, running, tracking and reporting."""
