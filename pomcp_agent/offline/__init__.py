"""Solvers for finite models, and the policies that they produce."""
