"""The kinds of step that Exact takes, and their parts. `base.py` says what the loop asks of each."""
