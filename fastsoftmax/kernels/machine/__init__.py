"""What the kernels are made of: vectors, pointers, threads and the compiler. All LLVM detail is here."""
