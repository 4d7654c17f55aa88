"""Threads, memory limits, BLAS, and the diagnosis of a fit that ends early."""
