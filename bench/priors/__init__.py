"""Fits the priors of the supervised pipeline on simulated shifts."""
