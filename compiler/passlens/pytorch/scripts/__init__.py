"""Scripts that run in a Python with PyTorch, from 3.10 on. They import nothing of Passlens but other scripts."""
