"""Makes a saved program: which sizes to compile, and compiling them."""
