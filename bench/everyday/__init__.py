"""The fits that people run most, against the fastest peer for each."""
