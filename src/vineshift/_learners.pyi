import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime.types import Floats, Floats32, Ints, Longs

# forest.pxi
def grow_trees(
    X: Floats32,
    by_column: Floats32,
    keys: NDArray[np.uint32],
    Y: Floats32,
    weight: Floats32,
    in_bag: ArrayLike,
    fitted: Floats32,
    n_trees: int,
    logistic: bool,
    max_depth: int,
    min_weight: float,
    groups_tried: int,
    row_share: float,
    rate: float,
    ridge: float,
    seed: int,
    n_threads: int,
) -> tuple[Longs, Ints, Floats32, Ints]: ...

# descent.pxi
def tree_keys(X: Floats, columns: Longs) -> NDArray[np.uint32]: ...
def trees_are_sound(words: Longs, columns: Ints, shapes: Ints, width: int) -> bool: ...
def sum_trees(
    words: Longs,
    columns: Ints,
    values: Floats32,
    shapes: Ints,
    keys: NDArray[np.uint32],
    n_threads: int,
) -> Floats: ...

# matern.pxi
def matern(
    products: Floats,
    left: Floats,
    right: Floats,
    trend: float,
    constant: float,
    n_threads: int,
    decays: Floats | None = None,
) -> None: ...
def distances(products: Floats, left: Floats, right: Floats) -> None: ...
def nearest(products: Floats, left: Floats, right: Floats) -> Floats: ...

# factors.pxi
def impute(X: Floats, loadings: Floats, precision: Floats, limit: float) -> Floats: ...

# elementwise.pxi
def standardise(
    X: Floats,
    centre: Floats,
    spread: Floats,
    limit: float,
    logged: Longs,
    log_centre: Floats,
    log_spread: Floats,
    n_threads: int,
) -> Floats: ...
def soft_clip(x: Floats, low: float, high: float, softness: Floats) -> Floats: ...

# triangles.pxi
def factorise(matrices: Floats, invert: bool) -> bool: ...
def apply_triangle(lower: Floats, rows: Floats) -> None: ...
