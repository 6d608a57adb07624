"""How rows depend on each other: time, order, groups and copies."""
