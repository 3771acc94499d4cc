"""How whole fits gain from threads: measured on this machine, and projected onto a larger one."""
