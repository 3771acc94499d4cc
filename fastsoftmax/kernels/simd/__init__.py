"""Vector primitives, emitted as LLVM code at the CPU's width."""
