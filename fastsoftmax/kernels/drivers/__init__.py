"""Threaded kernels, which share rows or entries among the serial ones."""
