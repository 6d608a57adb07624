"""Threads, batches of rows, progress, limits and argument checks."""
