"""Changes that cover part of the target, and rows that are copies of each other."""

import numpy as np
import pandas as pd
import pytest

import vineshift as vs
from tests.test_shift import alarms, chain

ROWS = np.arange(1000)
CHANGES = {
    "huge step": (lambda x: x + 100 * (ROWS >= 300), 300, 1000),
    "small step": (lambda x: x + 1.5 * (ROWS >= 500), 500, 1000),
    "late step": (lambda x: x - 5 * (ROWS >= 980), 980, 1000),
    "excursion": (lambda x: x + 4 * (ROWS // 30 == 14), 420, 450),
    "ramp": (lambda x: x + (ROWS - 500).clip(0) / 150, 500, 1000),
    "noisier": (lambda x: x * np.where(ROWS >= 700, 5, 1), 700, 1000),
    "stuck": (lambda x: x * (ROWS < 800), 800, 1000),
    "outage": (lambda x: np.where(ROWS // 40 == 10, np.nan, x), 400, 440),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_part_way_is_found_with_its_rows(rng, name):
    change, start, stop = CHANGES[name]
    source, target = chain(rng, 1000), chain(rng, 1000)
    target[:, 1] = change(target[:, 1])
    report = vs.detect_shift(source, target)
    assert report.changed_margins == [1]
    factor = next(f for f in report.factors if f.columns == (1,))
    assert factor.stretch == pytest.approx((start, stop), abs=60 if name == "ramp" else 10)
    assert f" {factor.after['start']}" in str(report)


@pytest.mark.parametrize(("memory", "size"), [(0.9, 4), (0.98, 100)])
def test_a_step_stands_out_of_a_series(rng, memory, size):
    def found():
        source, target = (chain(rng, 1000, 3, memory=memory) for _ in range(2))
        target[600:, 1] += size
        return 1 in vs.detect_shift(source, target).changed_margins

    assert np.mean([found() for _ in range(20)]) >= 0.9


def test_a_change_of_the_whole_target_has_no_start(rng):
    report = vs.detect_shift(chain(rng, 1000), chain(rng, 1000) + 2)
    assert [factor.stretch for factor in report.factors] == [None] * 11


def test_a_step_in_the_source_is_a_change_too(rng):
    source = chain(rng, 1000) + 50 * np.outer(ROWS >= 300, np.eye(6)[1])
    assert vs.detect_shift(source, chain(rng, 1000) + 50 * np.eye(6)[1]).changed_margins == [1]


def test_a_pair_and_a_level_are_located(rng):
    target = np.r_[chain(rng, 600), chain(rng, 400, link=-0.7)]
    source, target = pd.DataFrame(chain(rng, 1000)), pd.DataFrame(target)
    source["mode"] = rng.choice(["a", "b"], 1000)
    target["mode"] = np.where(ROWS >= 900, "off", rng.choice(["a", "b"], 1000))
    starts = {f.columns: f.after.get("start") for f in vs.detect_shift(source, target).factors}
    assert (starts[2, 3], starts["mode",]) == pytest.approx((600, 900), abs=25)


def test_a_short_stretch_counts_by_its_own_size(rng):
    target = chain(rng, 1000) + 9 * np.outer(ROWS // 20 == 7, np.eye(6)[1])
    assert vs.detect_shift(chain(rng, 1000), target, min_effect=0.5).changed_margins == [1]
    assert not vs.detect_shift(chain(rng, 1000), target, block_length=1, min_effect=0.5).any_change


def test_sorting_the_target_is_no_change(rng):
    def draw():
        target = chain(rng, 500)
        return chain(rng, 1000)[:, 1:], target[np.argsort(target[:, 0]), 1:]

    assert alarms(draw, 60) <= 0.12


def test_a_shuffled_series_keeps_its_uncertainty(rng):
    def draw():
        return rng.permutation(chain(rng, 1000, memory=0.9)), chain(rng, 1000, memory=0.9)

    assert alarms(draw, 40) <= 0.12


def test_rare_episodes_are_no_change(rng):
    def rain(n):
        return (chain(rng, n, 2, memory=0.9) - 1.7).clip(0)

    assert alarms(lambda: (rain(3000), rain(3000)), 40) <= 0.12


COPIES = {
    "twice": lambda rng, X: np.r_[X, X],
    "resampled": lambda rng, X: X[rng.integers(len(X), size=2 * len(X))],
    "nearly": lambda rng, X: X.repeat(3, 0) + 0.01 * rng.normal(size=(3 * len(X), 6)),
    "coarse": lambda rng, X: X.round().repeat(3, 0),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("numbered", [False, True])
def test_copied_rows_raise_no_alarms(rng, name, numbered):
    def table():
        X = rng.permutation(COPIES[name](rng, chain(rng, 200)))
        return np.c_[np.arange(len(X)), X] if numbered else X

    assert alarms(lambda: (table(), table()), 30) <= 0.14


def test_copies_are_named_and_hide_no_shift(rng):
    source, target = (rng.permutation(chain(rng, 400).repeat(2, 0)) for _ in range(2))
    report = vs.detect_shift(source, target + 0.5 * np.eye(6)[1])
    assert (report.changed_margins, report.effective_rows) == ([1], (400, 400))
    assert "copies" in str(report)


def test_a_row_that_a_stuck_logger_repeats_is_a_change(rng):
    target = chain(rng, 1000)
    target[700:] = target[700]
    assert vs.detect_shift(chain(rng, 1000), rng.permutation(target)).changed_margins


@pytest.mark.parametrize("clock", [ROWS, ROWS // 84])
def test_a_clock_that_restarts_hides_no_change(rng, clock):
    old, new = (np.c_[rng.normal(size=(1000, 3)), clock] for _ in range(2))
    y_old, y_new = (X[:, 1] + 0.3 * rng.normal(size=1000) for X in (old, new))
    new[400:415, 0] += 100
    report = vs.detect_shift(old, new)
    assert report.changed_margins == [0] and report.factors[0].stretch == (400, 415)
    report = vs.detect_shift(old, new, y_source=y_old, y_target=y_new + 3 * (ROWS >= 700))
    np.testing.assert_allclose(report.response.stretch, (700, 1000), atol=5)
