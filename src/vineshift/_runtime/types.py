"""Type names shared by the package."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Floats32 = NDArray[np.float32]
type Ints = NDArray[np.int32]
type Longs = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Name = str | int | float
type Seed = int | np.random.Generator | np.random.RandomState | None
