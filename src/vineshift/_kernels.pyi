import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime.types import Floats, Floats32, Ints, Longs

# runtime.pxi
has_openmp: bool
instruction_set: str

def max_threads() -> int: ...
def release_threads() -> None: ...

# quantile.pxi
def ndtr(z: ArrayLike, n_threads: int = 1) -> Floats: ...
def ndtri(p: ArrayLike, n_threads: int = 1) -> Floats: ...

# columns.pxi
def transposed(X: Floats, n_threads: int) -> Floats: ...
def profile_columns(ordered: Floats, n_threads: int) -> Longs: ...
def survey(values: Floats, limit: float, n_threads: int) -> tuple[bool, bool]: ...
def cells_outside(X: Floats, low: Floats, high: Floats) -> Longs: ...
def take_rows(columns: Floats, rows: Ints, n_threads: int) -> Floats: ...
def column_keys(columns: Floats, n_threads: int) -> NDArray[np.uint64]: ...
def row_keys(columns: Floats, n_threads: int) -> NDArray[np.uint64]: ...
def uniforms(keys: NDArray[np.uint64], n: int, n_threads: int) -> Floats: ...

# tau_planes.pxi, tau_counting.pxi and spanning.pxi
def tau_by_planes(
    columns: Floats, members: Ints, sizes: Ints, shifts: Ints, n_threads: int
) -> Floats: ...
def tau_by_counting(ranks: Ints, top: int, first: Ints, second: Ints, n_threads: int) -> Floats: ...
def dense_ranks(columns: Floats, order: Longs, n_threads: int) -> Ints: ...
def spanning_forest(weights: Floats, sizes: Ints) -> Ints: ...

# margin_table.pxi and margin_fit.pxi
def margin_table(curve: Floats, scale: float, ends: Floats) -> Floats: ...
def fit_margins(
    ordered: Floats,
    weights: Floats | None,
    bandwidths: Floats | None,
    heavy_tails: bool,
    n_threads: int,
) -> tuple[Floats, Longs, Floats]: ...

class Margins:
    def __init__(self, knots: Floats, starts: Longs, ends: Floats) -> None: ...
    def scores(
        self, X: Floats, intervals: bool, n_threads: int
    ) -> tuple[Floats, Floats, Floats]: ...
    def values(self, scores: Floats, n_threads: int) -> Floats: ...

# margin_blend.pxi
BLEND_FOLDS: int

def blend_margins(
    source: Margins,
    old: Floats,
    old_order: Longs,
    new: Floats,
    order: Longs,
    weights: Floats,
    folds: Ints,
    beliefs: Floats,
    heavy_tails: bool,
    n_threads: int,
) -> tuple[Floats, Longs, Floats]: ...

# pair_bank.pxi and pair_fit.pxi
class Pairs:
    def __init__(
        self,
        kinds: NDArray[np.int8],
        parameters: Floats,
        tables: Floats32,
        points: Floats,
        starts: Longs,
        fine: Floats32,
    ) -> None: ...
    def evaluate(
        self, index: int, side: int, quantity: int, u: Floats, scores: bool, n_threads: int
    ) -> Floats: ...
    def transform(
        self,
        scores: Floats,
        first: Ints,
        second: Ints,
        wanted: Ints,
        influence: Floats | None,
        weights: Floats | None,
        n_source: int,
        source_weight: Floats,
        low: float,
        high: float,
        n_threads: int,
    ) -> Floats: ...

def fit_pairs(
    scores: Floats,
    first: Ints,
    second: Ints,
    weights: Floats | None,
    n_source: int,
    source_weight: Floats,
    mode: int,
    screen: float,
    n_threads: int,
) -> tuple[NDArray[np.int8], Floats, Floats32, Floats, Floats]: ...

# pair_fine.pxi and pair_cdf.pxi
def refine_pairs(
    usual: Pairs,
    chosen: Ints,
    scores: Floats,
    first: Ints,
    second: Ints,
    weights: Floats | None,
    n_source: int,
    source_weight: Floats,
    least_rows: float,
    least_weight: Floats,
    n_threads: int,
) -> tuple[Floats32, Floats]: ...
def pair_cdf(
    logs: Floats,
    rho: float,
    sigma: float,
    row_step: float,
    column_step: float,
    u: Floats,
    n_threads: int,
) -> Floats: ...

# latent.pxi
def place_latents(
    scores: Floats,
    lower: Floats,
    upper: Floats,
    columns: Ints,
    partners: Ints,
    keys: NDArray[np.uint64],
    coefficients: Floats,
    n_sweeps: int,
    n_threads: int,
) -> None: ...

# vine_chain.pxi and vine_walk.pxi
def split_normal_intervals(lower: Floats, upper: Floats, u: Floats) -> Floats: ...
def dominated_share(
    sample: NDArray[np.int16], corners: NDArray[np.int16], n_threads: int
) -> Floats: ...

class Chains:
    def __init__(
        self, banks: tuple[Pairs, ...], chains: Ints, links: Ints, n_slots: int
    ) -> None: ...
    def generate(self, scores: Floats, limit: float, n_threads: int) -> None: ...
    def walk(
        self,
        lower: Floats,
        upper: Floats,
        n_threads: int,
        particles: int = 1,
        keep: int = 0,
        innovations: bool = False,
        keys: NDArray[np.uint64] | None = None,
        whitening: tuple[Longs, Ints, Floats] | None = None,
        low: float = -1e6,
        high: float = 1e6,
    ) -> tuple[Floats, Floats, Floats]: ...

# mmd.pxi
def gaussian_row_sums(
    x: Floats,
    y: Floats,
    bandwidth: float,
    start: int,
    stop: int,
    earlier_only: bool,
    n_threads: int,
) -> Floats: ...
def multiscale_gaussian(
    squares: Floats32, bandwidth: float, n_bandwidths: int, n_threads: int
) -> Floats32: ...
def random_splits(wanted: Ints, n: int, left: int, seed: int) -> Floats32: ...

# shift_columns.pxi
rank_bins: int

def rank_domains(
    values: Floats, order: Longs, n_source: int, n_threads: int
) -> tuple[Ints, Ints, NDArray, Ints, Floats, Floats]: ...
def best_interval(running: Floats) -> tuple[int, int]: ...
def scan_stretches(
    bins: NDArray, start: int, scores: Floats, scales: int, n_threads: int
) -> tuple[Floats, Ints]: ...
def serial_scores(
    bins: NDArray, start: int, stop: int, features: Floats, scales: int, n_threads: int
) -> Floats: ...
def margin_block_sums(
    bins: NDArray, features: Floats, block: Ints, n_blocks: int, n_threads: int
) -> Floats: ...

# shift_pairs.pxi
def pair_moments(
    ranks: Ints, n_source: int, pairs: Ints, tables: Floats32, n_threads: int
) -> tuple[Ints, Floats, Floats, Floats]: ...
def pair_block_sums(
    ranks: Ints,
    n_source: int,
    pairs: Ints,
    tables: Floats32,
    block: Ints,
    n_blocks: int,
    n_threads: int,
) -> Floats: ...
def pair_resamples(
    ranks: Ints, n_source: int, pairs: Ints, tables: Floats32, draws: int, n_threads: int
) -> Floats32: ...

# streaming.pxi
def bin_columns(values: Floats, edges: Floats, n_threads: int) -> NDArray[np.uint8]: ...
def block_correlations(
    values: Floats, pairs: Ints, fewest: Ints, length: int, table: Floats, n_threads: int
) -> Floats: ...
