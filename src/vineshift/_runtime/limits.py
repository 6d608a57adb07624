"""Limits on input. docs/guarantees.md explains each one."""

MAX_COLUMNS = 20_000
MAX_LEVELS = 10_000
MAX_MAGNITUDE = 1e150  # squares and differences stay finite
MAX_THREADS = 1024
MAX_TABLE_BYTES = 2**29  # pair-copula tables in one vine; later edges are Gaussian
MAX_KDE_BYTES = 2**31  # training scores in one vine of the paper's
MAX_MODEL_BYTES = 2**32  # a model file
MAX_JSON_BYTES = 2**26  # its index
MAX_CLASSES = 256
MAX_SEASONS = 366
