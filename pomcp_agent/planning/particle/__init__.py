"""A search whose simulations each carry a small belief, so that it can value information."""
