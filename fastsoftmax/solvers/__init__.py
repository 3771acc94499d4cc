"""The methods that minimise an objective: mini-batch steps, and the exact solver."""
