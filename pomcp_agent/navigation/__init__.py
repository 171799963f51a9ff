"""A robot on an occupancy map: its model, its pose filter and its guide."""
