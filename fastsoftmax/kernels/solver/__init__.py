"""The Exact solver's arithmetic: vectors, Hessian products, factors and coordinate descent."""
