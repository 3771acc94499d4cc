"""The Hessian of the mean loss, as something to multiply by and to precondition with."""
