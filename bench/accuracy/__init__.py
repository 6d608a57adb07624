"""The paper's two tables and further tasks, with every comparator: ``python -m bench accuracy``."""
