"""Benchmarks of worlds by planners by budgets, on shared seeds."""
