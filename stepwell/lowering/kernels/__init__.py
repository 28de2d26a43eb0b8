"""Gathers ops into kernels."""
