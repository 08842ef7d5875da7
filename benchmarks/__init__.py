"""Accuracy and speed beside other detectors. Run each module with `python -m benchmarks.NAME`."""
