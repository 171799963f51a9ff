"""The `pomcp` command."""
