"""Measurements of speed and of reliability. Run each as `python -m benchmarks.NAME`."""
