"""Standard errors, tests and marginal effects of a maximum-likelihood fit."""
