"""Turns a model or a guide into machine code."""
