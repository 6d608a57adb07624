from numpy.typing import ArrayLike

from ._runtime.types import Floats, Floats32, Ints

# forest.pxi
def grow_trees(
    X: Floats32,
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
) -> tuple[Ints, Floats32, Ints]: ...
def trees_are_sound(nodes: Ints, shapes: Ints, width: int) -> bool: ...
def sum_trees(
    nodes: Ints, values: Floats32, shapes: Ints, X: Floats32, n_threads: int
) -> Floats: ...

# matern.pxi
def matern(
    products: Floats, left: Floats, right: Floats, trend: float, constant: float, n_threads: int
) -> None: ...

# triangles.pxi
def factorise(matrices: Floats, invert: bool) -> bool: ...
def apply_triangle(lower: Floats, rows: Floats) -> None: ...
