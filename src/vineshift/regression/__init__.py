"""The distribution of a response given its inputs, adapted from a source to a target."""
