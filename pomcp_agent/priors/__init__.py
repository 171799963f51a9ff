"""Recurrent networks as guides. Nothing here imports torch."""
