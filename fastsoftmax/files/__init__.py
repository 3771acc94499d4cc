"""Readers that turn files into arrays."""
