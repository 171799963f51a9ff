"""The library's own guides, and the choice among them."""
