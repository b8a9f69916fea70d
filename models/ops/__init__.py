"""Kernels and autograd functions that the layers are built from."""
