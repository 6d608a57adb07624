"""What is kept of a target that arrives in batches. It is bounded, and so is a batch's cost."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.domains import Domains, Rows, read_target, stacked_weights
from .._data.schema import Schema
from .._io.records import Record, expect
from .._rows.recent import RecentRows
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from .sources import SourceRows

_MOST_LABELLED = 2000
_MOST_UNLABELLED = 4096
_LARGEST_SHARE = 4  # a batch fills at most one in so many of those places, once another follows
_JUDGED_BATCHES = 12
_FEWEST_ROWS = 30  # from which margins are judged or fitted
_CLEARLY = 2  # standard errors


class Track(Record, tag="track"):
    """A target's latest rows, oldest first. Time is counted in batches, and runs on within one."""

    rows: SourceRows
    ages: Floats
    forecasts: Floats
    recent: RecentRows
    recent_ages: Floats
    recent_forecasts: Floats  # of the last of the recent rows
    forecasters: tuple[Record | None, ...] = ()  # by response, if not the fitted model itself

    def check(self) -> None:
        expect(self.ages.shape == (len(self.forecasts),) == (len(self.rows.X),), "batches")
        expect(self.forecasts.shape[1:] == self.recent_forecasts.shape[1:] != (), "forecasts")
        expect(self.recent_ages.shape == self.recent.keys.shape, "recent rows")
        expect(len(self.recent_forecasts) <= len(self.recent_ages), "forecasts")
        expect(np.abs(np.r_[self.ages, self.recent_ages]) < 1e12, "ages")

    @classmethod
    def start(cls, domains: Domains, own: Callable[[Any], Floats] | None = None) -> Track | None:
        """With any target as the first batch. `own` predicts the rows at some `places`."""
        if (target := domains.target) is None:
            return None
        ages = _ages_within(len(target))
        kept = _bounded(replace(target, ages=ages))
        forecasts = np.full((len(kept), domains.width), np.nan)
        kept = replace(kept, own=own(kept.places) if own else kept.own, forecasts=forecasts)
        recent = RecentRows.after(domains.source.X).adding(target.X)
        return cls._of(domains.schema, kept, recent, ages, forecasts[:0])

    @classmethod
    def _of(
        cls, schema: Schema, rows: Rows, recent: RecentRows, ages: Floats, forecasts: Floats
    ) -> Track:
        assert rows.ages is not None and rows.forecasts is not None
        count = len(recent.keys)
        return cls(
            rows=SourceRows.of(schema, replace(rows, domain=None, groups=None), len(rows)),
            ages=rows.ages, forecasts=rows.forecasts, recent=recent,
            recent_ages=ages[len(ages) - count :].copy(),
            recent_forecasts=forecasts[max(len(forecasts) - count, 0) :].copy(),
        )  # fmt: skip

    def adding(self, schema: Schema, new: Rows) -> Track:
        """Rows that came before bring only their labels, and take no time."""
        places = self.recent.places_of(new.X, _labelled(new))
        seen, step = places >= 0, float((places < 0).any())
        old = replace(self.rows.rows, ages=self.ages + step, forecasts=self.forecasts)
        old = replace(old, X=schema.recoded(old.X, self.rows.schema))
        ages, forecasts = np.empty(len(new)), np.full((len(new), self.forecasts.shape[1]), np.nan)
        ages[seen], ages[~seen] = self.recent_ages[places[seen]] + step, _ages_within(np.sum(~seen))
        if new.forecasts is not None:
            forecasts[~seen] = new.forecasts[~seen]
        places += len(self.recent_forecasts) - len(self.recent_ages)
        forecasts[seen & (places >= 0)] = self.recent_forecasts[places[seen & (places >= 0)]]
        new = replace(new, ages=ages, forecasts=forecasts)
        if len(late := np.flatnonzero(seen & _labelled(new))):
            assert old.ages is not None
            twins = np.searchsorted(-old.ages, -ages[late]).clip(max=len(old) - 1)
            twins[old.ages[twins] != ages[late]] = -1
            y, late, twins = np.array(new.y), late[twins >= 0], twins[twins >= 0]
            earlier, later = np.asarray(old.y)[twins], y[late]
            y[late] = np.where(np.isnan(later), earlier, later)
            old, new = old[~np.isin(np.arange(len(old)), twins)], replace(new, y=y)
        return Track._of(
            schema, _bounded(_joined(old, new[~seen | _labelled(new)])),
            self.recent.adding(new.X[~seen]), np.r_[self.recent_ages + step, ages[~seen]],
            np.concatenate([self.recent_forecasts, forecasts[~seen]]),
        )  # fmt: skip

    def target(self) -> Rows:
        return replace(self.rows.rows, ages=self.ages, forecasts=self.forecasts)


def read_batch(
    track: Track | None, had_target: bool, known: Domains, X: Any, y: Any, weights: Any
) -> Domains:
    """As `read_target`, with the levels that earlier batches brought."""
    if track is not None:
        schema, source = track.rows.schema, known.source
        source = replace(source, X=schema.recoded(source.X, known.schema))
        known = replace(known, schema=schema, source=source)
    elif had_target:
        raise ValueError(
            "update needs the target's earlier rows, which this model's file lacks; use adapt"
        )
    return read_target(known, X, y, weights, names=("X", "y"))


def _ages_within(count: Any) -> Floats:
    return (np.arange(count)[::-1] + 1 / 2) / max(count, 1)


def recent_margins(rows: Rows) -> Rows:
    """The latest batches: all, unless fewer have clearly foretold the next one's margins better."""
    assert rows.ages is not None
    cuts = np.sort(rows.X[systematic_sample(len(rows), 512)], axis=0)
    cuts, X = cuts[np.arange(1, 8) * len(cuts) // 8], rows.X[:, None]
    # Batches of a few rows are taken together, from the latest back.
    starts = np.flatnonzero(np.diff(rows.ages // 1, prepend=-1))[::-1]
    parts = (len(rows) - starts) // _FEWEST_ROWS
    starts = np.union1d(starts[np.diff(parts, prepend=0) > 0], [0])
    below = np.add.reduceat(np.concatenate([cuts >= X, X == X], axis=1), starts, dtype=float)
    running, count = np.concatenate([0 * below[:1], below[::-1].cumsum(0)]), len(starts)

    def shares(first: Longs, stop: Longs) -> Floats:
        sums = running[stop.clip(max=count)] - running[first]
        return sums[:, :-1] / np.where(sums[:, -1:] > 0, sums[:, -1:], np.nan)

    judged = np.arange(min(count - 1, _JUDGED_BATCHES))
    windows = [count, *(2 ** np.arange((count - 1).bit_length())[::-1]).tolist()]
    errors = np.array([shares(judged + 1, judged + 1 + w) for w in windows]) - shares(
        judged, judged + 1
    )
    losses = np.nan_to_num(errors**2 - errors[0] ** 2).sum((2, 3))
    scores = losses.sum(1) + _CLEARLY * np.sqrt(
        ((losses - losses.sum(1, keepdims=True) / max(len(judged), 1)) ** 2).sum(1)
    )
    start = starts[-windows[int(np.argmin(scores))]]
    # A column that those rows hardly have keeps its latest values.
    later = (rows.X == rows.X)[::-1].cumsum(0)[::-1]
    kept = (np.arange(len(rows)) >= start)[:, None] | (later <= _FEWEST_ROWS)
    return replace(rows, X=np.where(kept, rows.X, np.nan))[kept.any(1)]


def _labelled(rows: Rows) -> np.ndarray:
    if rows.y is None:
        return np.zeros(len(rows), bool)
    return np.asarray(~np.isnan(rows.y).reshape(len(rows), rows.y[:1].size).all(1))


def _joined(old: Rows, new: Rows) -> Rows:
    """In the order of their batches."""
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(old, name), getattr(new, name)])
        for name in ("X", "y", "ages", "own", "forecasts")
        if getattr(old, name) is not None
    }
    return Rows(**parts, weights=stacked_weights(old, new))[
        np.argsort(-parts["ages"], kind="stable")
    ]


def _bounded(rows: Rows) -> Rows:
    """The latest rows with labels, and the latest without. A large batch is thinned evenly."""
    assert rows.ages is not None
    labelled, kept = _labelled(rows), list[Longs]()
    for chosen, most in ((labelled, _MOST_LABELLED), (~labelled, _MOST_UNLABELLED)):
        places = np.flatnonzero(chosen)
        batches = np.split(places, np.flatnonzero(np.diff(rows.ages[places] // 1)) + 1)
        size = most // min(len(batches), _LARGEST_SHARE)
        kept.append(np.concatenate([b[systematic_sample(len(b), size)] for b in batches])[-most:])
    return rows[np.sort(np.concatenate(kept))]
