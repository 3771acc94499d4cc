"""Whole iterations of Exact in one call each, for clean rows in memory."""
