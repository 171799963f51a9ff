"""The model contract, its compilation, finite tables and the checker."""
