"""Filters that track the hidden state, behind one interface."""
