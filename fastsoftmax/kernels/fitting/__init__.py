"""The arithmetic of the exact solver, from sums of vectors to whole iterations."""
