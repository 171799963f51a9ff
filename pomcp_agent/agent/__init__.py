"""Belief and decision under one deadline."""
