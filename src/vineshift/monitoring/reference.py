"""What is learned from the reference rows."""

import numpy as np

from .. import _kernels
from .._data.domains import Domains
from .._io.records import Record, expect
from .._numerics.tau import tau_of_pairs
from .._recipe import recipe_for
from .._rows import serial
from .._rows.copies import copy_groups, design_effect
from .._runtime.batching import batches, in_runs, systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Floats32, Ints, Longs
from ..shift.binning import Bins, count_bins, level_places
from ..shift.features import BINS
from ..vine.selection import select_tree
from .errors import fit_errors, sensitivities
from .null import Null, dependent_scales, fit_null, window_moments
from .statistics import BLOCK, NEW, RESIDUAL, SEEN_ONCE, SPREAD, STUCK, TAILS, Statistics

_MOST_CELLS = 2**22
_PROBE_ROWS = 4000
_FEWEST_ROWS = 4000  # that are used of a reference with more cells
_RUNS = 16  # of consecutive rows, that stand for a larger reference
_SHUFFLED_BLOCKS = 256
_MOST_NEIGHBOURS = 6
_ROWS_PER_NEIGHBOUR = 20
_FEWEST_COMPLETE = 8
_CLEAR = 5  # standard errors, from which chance did not choose a pair


class Reference(Record, tag="monitor-reference"):
    statistics: Statistics
    null: Null
    rows: int
    season: int | None  # its column
    seasons: Floats  # its values, rising
    season_rows: Floats
    independent: bool  # whether the order of the rows means nothing
    smoothness: Floats | None  # of each numeric column; None if the user gave a block length
    typical: Floats  # d x BINS: a value from each bin
    outer: Floats  # inputs x outputs: slopes of the prediction on the numeric columns' scores
    response: Floats  # 2 x outputs: the means of the response and of its prediction

    def check(self) -> None:
        statistics, count = self.statistics, len(self.seasons)
        outputs = statistics.errors.outputs if statistics.errors else 0
        expect(self.null.means.shape == (len(statistics.layout.kinds), count), "statistics")
        expect(self.season_rows.shape == self.seasons.shape == (count,), "seasons")
        expect(self.rows > 0 and count > 0 and self.season_rows > 0, "reference rows")
        expect(self.season is None or 0 <= self.season < statistics.n_inputs, "season")
        expect(self.smoothness is None or self.smoothness.shape == statistics.numeric.shape, "rows")
        expect(self.outer.shape == (len(statistics.numeric), outputs), "slopes")
        expect(self.typical.shape == (len(statistics.counts), BINS), "bins")
        expect(self.response.shape == (2, outputs), "response")

    def seasons_of(self, columns: Floats) -> Longs:
        if self.season is None:
            return np.zeros(columns.shape[1], np.int64)
        return np.searchsorted(self.seasons, columns[self.season])


def smoothness(scores: Floats32) -> Floats:
    """Sums over whole blocks, for each column: of the correlation between neighbours, and of 1."""
    blocks = scores[:, : scores.shape[1] // BLOCK * BLOCK].astype(float)
    blocks = blocks.reshape(len(scores), scores.shape[1] // BLOCK, BLOCK)
    present = blocks == blocks
    blocks = np.where(present, blocks, 0)
    blocks -= present * (blocks.sum(2) / present.sum(2).clip(1))[:, :, None]
    power = np.einsum("jbi,jbi->jb", blocks, blocks)
    links = np.einsum("jbi,jbi->jb", blocks[:, :, 1:], blocks[:, :, :-1]) / (power + 1e-9)
    return np.array([links.sum(1), (power > 1e-6).sum(1)])


def is_sorted(columns: Floats, nominal: Longs, chosen: Longs) -> bool:
    """Whether the `chosen` columns' rows resemble their neighbours only because of a sort."""
    present = [x[x == x] for x in columns]
    if not any(serial.is_sort_key(x, j in nominal) for j, x in enumerate(present)):
        return False
    return not serial.has_memory([present[j] for j in chosen[:16]])


def fit_reference(domains: Domains, season: int | None, block_length: int | None) -> Reference:
    """A response, if `domains` has one, becomes the last column."""
    schema, rows = domains.schema, domains.source
    most = min(len(rows), max(_MOST_CELLS // len(schema.names), _FEWEST_ROWS))
    rows = rows[in_runs(np.arange(most), most, len(rows), _RUNS)]
    columns = _kernels.transposed(rows.with_response(), thread_count())
    (d, n), rng = columns.shape, np.random.default_rng(0)
    nominal = [*schema.nominal, *([d - 1] if domains.classes else [])]
    sizes = {j: len(category.levels) for j, category in schema.category_of.items()}
    sizes.setdefault(d - 1, domains.width)
    plain = _plain_statistics(columns, nominal, sizes, season)
    bins = plain.binned(columns)
    # Levels seen once show how often new ones come (Good and Turing).
    bins[plain.nominal] -= bins[plain.nominal] == SEEN_ONCE
    plain = plain.replace(counts=count_bins(bins))
    typical = _bin_values(columns, bins, plain.bins.edges)
    scores = plain.scores(columns, bins)
    values, seasons = np.unique(np.zeros(n) if season is None else columns[season], False, True)

    leads = np.concatenate([scores, bins[plain.nominal] == 0], dtype=np.float32)
    leads = np.nan_to_num(leads - fit_null(leads, seasons, len(values), 1).means[:, seasons])
    scales = dependent_scales(window_moments(leads.astype(np.float32))[0], n)
    serial_columns = plain.numeric[scales[: len(scores)] > 0]
    independent = block_length == 1
    if block_length is None:
        ordered = scales.any() and not is_sorted(columns, plain.nominal, serial_columns)
        independent = not ordered
    if independent and season is None:
        order = rng.permutation(n)
        rows, columns, bins = rows[order], columns[:, order], bins[:, order]
        scores, leads = scores[:, order], leads[:, order]
    length = 1 if independent and scales.any() else block_length

    inputs = plain.numeric < len(schema.names)
    paired = np.r_[plain.numeric[inputs], schema.nominal]
    inputs &= ~np.isin(plain.numeric, plain.clocks)
    window = 1 if independent else 2 ** int(np.median(scales))
    neighbours, slopes, overfit = _neighbours(leads[: len(scores)] * inputs[:, None], window)
    pairs, weak = _tree(columns, paired, season, n / window)
    complete = (~np.isnan(columns[pairs]).any(1)).mean(1)
    fewest = np.maximum(BLOCK * complete / 2, _FEWEST_COMPLETE).astype(np.int32)
    statistics = plain.replace(neighbours=neighbours, slopes=slopes, pairs=pairs, fewest=fewest)
    errors, outer, response = None, np.empty((len(scores), 0)), np.empty((2, 0))
    if rows.y is not None:
        labelled = Domains(schema, rows, None, classes=domains.classes)
        model, predicted = fit_errors(labelled, not independent)
        statistics, known = statistics.replace(errors=model), rows.y == rows.y
        errors = np.full((model.outputs + 2, n), np.nan)
        errors[:, known], raw = model.compare(rows.y[known], predicted)
        outer = sensitivities((scores * inputs[:, None])[:, known], raw[1])
        response = raw.mean(2)

    series = statistics.of_rows(columns, bins, scores, errors)
    parts = batches(len(series), _MOST_CELLS // 8 // n)
    nulls = [fit_null(series[part], seasons, len(values), length) for part in parts]
    nulls.append(_of_blocks(statistics, columns, seasons, independent and season is None, length))
    null, layout = Null.joined(nulls), statistics.layout
    # The reference shows too few extremes, or none, to tell how long they last.
    rare = (layout.kinds >= TAILS) | ((layout.kinds == SPREAD) & (not independent))
    rare &= layout.kinds != STUCK
    null.curves[rare, 0] = np.maximum(null.curves[rare, 0], null.curves[layout.leads[rare], 0])
    null.curves[rare, 1] = null.curves[layout.leads[rare], 1]
    null.scales[layout.kinds >= TAILS] = 1
    null.variances[layout.kinds == RESIDUAL] *= overfit * slopes.any(1)
    # A pair that chance may have chosen is overstated in the reference.
    inflation = np.tile(1 + 2 * np.log(d) * weak, 4)
    of_pairs = statistics.by_block & (layout.kinds != STUCK)
    null.counts[of_pairs] /= inflation
    null.spans[of_pairs] = (null.spans[of_pairs] / inflation).clip(1)
    if independent:
        copies = design_effect(copy_groups(rows.with_response()))
        null.curves[:, 0] *= np.where(statistics.by_block, 1, copies)[:, None]
    links, blocks = smoothness(scores)
    return Reference(
        statistics=statistics, null=null, rows=n, season=season, seasons=values,
        season_rows=np.bincount(seasons).astype(float), independent=independent,
        smoothness=links / blocks.clip(1) if block_length is None else None, outer=outer,
        response=response, typical=typical,
    )  # fmt: skip


def _bin_values(columns: Floats, bins: np.ndarray, edges: Floats) -> Floats:
    """The middle of each bin, or if a column has few values, those values."""
    values = np.c_[edges[:, :1], (edges[:, 1:] + edges[:, :-1]) / 2, edges[:, -1:], edges[:, :1]]
    for j, (x, own) in enumerate(zip(columns, bins, strict=True)):
        if len(np.unique(x[:_PROBE_ROWS])) <= BINS // 2:
            values[j, own] = x
    return values[:, :BINS].copy()


def _plain_statistics(
    columns: Floats, nominal: list[int], sizes: dict[int, int], season: int | None
) -> Statistics:
    """Of the margins alone."""
    tested = [j for j in range(len(columns)) if j != season]
    numeric = np.array([j for j in tested if j not in nominal], np.int64)
    nominal, places = [j for j in nominal if j != season], []
    for j in nominal:
        counts = np.bincount(columns[j][columns[j] == columns[j]].astype(np.int64), None, sizes[j])
        common = level_places(columns[j], sizes[j])
        places.append(np.select([counts == 0, counts == 1], [NEW, SEEN_ONCE], common))
    rising = ~(np.diff(columns[numeric]) < 0).any(1) & (np.diff(columns[numeric]) > 0).any(1)
    nothing = np.empty((len(numeric), 0))
    return Statistics(
        bins=Bins.of(columns), counts=np.zeros((len(columns), BINS + 1)), numeric=numeric,
        nominal=np.array(nominal, np.int64), places=tuple(places), clocks=numeric[rising],
        neighbours=nothing.astype(np.int64), slopes=nothing, pairs=np.empty((0, 2), np.int32),
        fewest=np.empty(0, np.int32), errors=None,
    )  # fmt: skip


def _neighbours(centred: Floats | Floats32, window: int) -> tuple[Longs, Floats, float]:
    """A regression of each column on a few others, over sums of `window` rows.

    Also the factor by which its residuals flatter it.
    """
    d, n = centred.shape
    count = int(min(_MOST_NEIGHBOURS, max(d - 1, 0), n / window // _ROWS_PER_NEIGHBOUR))
    running = np.c_[np.zeros(d), centred.cumsum(1, dtype=float)]
    sums = (running[:, window:] - running[:, :-window])[:, :: max(window // 4, 1)]
    sums = sums[:, systematic_sample(sums.shape[1], _MOST_CELLS // 256)]
    moments = sums @ sums.T
    sizes = np.sqrt(moments.diagonal()) + 1e-9
    strengths = np.abs(moments / np.outer(sizes, sizes)) - 2 * np.eye(d)
    neighbours = np.argsort(-strengths, kind="stable")[:, :count]
    among = moments[neighbours[:, :, None], neighbours[:, None]]
    among += np.eye(count) * (1e-3 * sizes[neighbours, None] ** 2)
    slopes = np.linalg.solve(among, np.take_along_axis(moments, neighbours, 1)[:, :, None])
    return neighbours, slopes[:, :, 0], 1 + 2 * count * (1 + np.log(max(d, 1))) * window / n


def _tree(columns: Floats, chosen: Longs, season: int | None, rows: float) -> tuple[Ints, Flags]:
    """The maximum spanning tree on Kendall's tau, and which of its pairs may be there by chance."""
    members = np.sort(chosen[chosen != season]).astype(np.int32)
    if len(members) < 2:
        return np.empty((0, 2), np.int32), np.empty(0, bool)
    sizes, recipe = np.array([len(members)], np.int32), recipe_for("gaussian")
    first, second = select_tree(np.ascontiguousarray(columns), None, members, sizes, recipe)
    taus = tau_of_pairs(columns[:, systematic_sample(columns.shape[1], _PROBE_ROWS)], first, second)
    weak = np.abs(taus) * 3 / 2 * np.sqrt(min(rows, _PROBE_ROWS)) < _CLEAR
    return np.sort(np.column_stack([first, second]), axis=1), weak


def _of_blocks(
    statistics: Statistics, columns: Floats, seasons: Longs, shuffle: bool, length: int | None
) -> Null:
    """Independent rows are dealt into blocks several times, which shows their spread better."""
    n, rng = columns.shape[1], np.random.default_rng(1)
    blocks, count = n // BLOCK, int(seasons.max()) + 1
    rounds = int(np.clip(np.ceil(_SHUFFLED_BLOCKS / max(blocks, 1)), 1, 16)) if shuffle else 1
    rows = np.concatenate([np.arange(n), *(rng.permutation(n) for _ in range(rounds - 1))])
    series = statistics.of_blocks(columns[:, rows])
    length = 1 if shuffle else length and -(-length // BLOCK)
    null = fit_null(series, seasons[rows][::BLOCK][: series.shape[1]], count, length)
    if shuffle:
        null.curves[:, 1] = np.minimum(null.curves[:, 1], n / 4)
    return null.replace(counts=null.counts / rounds, spans=(null.spans / rounds).clip(1))
