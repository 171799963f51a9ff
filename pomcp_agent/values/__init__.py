"""Values of states and actions, derived from a model's rules as if the state were visible."""
