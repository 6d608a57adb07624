"""Mixtures of vines. docs/mixtures.md has the method."""
