"""The two papers' tables and figures. Run each module with `python -m experiments.PAPER.NAME`."""
