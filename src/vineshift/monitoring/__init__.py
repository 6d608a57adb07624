"""Sequential tests of a stream against a reference. docs/monitoring.md has the method."""
