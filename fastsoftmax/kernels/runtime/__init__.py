"""The compiler, its cache, the thread pool, and what they know of the CPU."""
