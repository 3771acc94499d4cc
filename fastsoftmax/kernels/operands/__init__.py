"""How parameters, X and targets lie in memory."""
