"""Numerical methods that know nothing of tables or models."""
