"""Kernels on a sample of the Hessian's terms: drawing it, multiplying by it, and factorising its blocks."""
