"""The search tree, the POMCP kernel and guides."""
