"""Time and memory: ``python -m bench speed``."""
