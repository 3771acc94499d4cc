"""`train`, paths, searches over C, checkpoints and progress."""
