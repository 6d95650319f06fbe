"""Tuned GPU matmul and convolution for PyTorch."""
