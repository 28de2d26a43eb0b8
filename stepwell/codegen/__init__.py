"""From the `loop` dialect to machine code, through LLVM."""
