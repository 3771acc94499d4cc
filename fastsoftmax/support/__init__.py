"""Types, atomic files, optional imports and messages, for every layer."""
