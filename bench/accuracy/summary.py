"""Figures over repetitions, from the stored cells."""

import numpy as np
import pandas as pd

from bench.methods import METHODS

from .suites import SUITES

KEYS = ["suite", "task", "labels", "method"]
DEFAULTS = ["default_density", "mixture", "default_adapted", "default", "default_unlabelled"]


def summarise(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per task, number of labels and method: score, median CPU time, and other means."""
    groups = cells.groupby(KEYS)
    summary = groups.agg(
        repetitions=("score", "size"),
        mean=("score", "mean"),
        sd=("score", "std"),
        seconds=("seconds", "median"),
    )
    counts = cells.columns.drop([*KEYS, "repetition", "score", "seconds"])
    printed = [
        (SUITES[suite].printed or {}).get((method, task))
        for suite, task, _, method in summary.index
    ]
    return summary.assign(paper=printed).join(groups[list(counts)].mean())


def pairings(cells: pd.DataFrame) -> pd.DataFrame:
    """Each default of vineshift beside each comparator, on the repetitions that both have.

    `margin` is our lead in nats a row for a density, and else our error over the rival's. A rival
    may use as many labels as we do, or none.
    """
    keys = ["suite", "task", "repetition"]
    scores = cells[[*keys, "labels", "method", "score"]]
    rivals = scores[scores["method"].map(lambda name: not METHODS[name].ours).astype(bool)]
    pairs = scores[scores["method"].isin(DEFAULTS)].merge(
        rivals.rename(columns={"method": "rival", "score": "theirs", "labels": "used"}), on=keys
    )
    pairs = pairs[(pairs["used"] == pairs["labels"]) | (pairs["used"] == 0)]
    means = pairs.groupby([*KEYS, "rival"], as_index=False)[["score", "theirs"]].mean()
    density = means["suite"].map(lambda name: SUITES[name].density).astype(bool)
    ours, theirs = means["score"], means["theirs"]
    margin = np.where(density, ours - theirs, ours / theirs)
    return means.assign(margin=margin, lead=np.where(density, margin, 1 - margin))


def standings(cells: pd.DataFrame) -> pd.DataFrame:
    """The pairings with each task's best comparator, picked with hindsight."""
    pairs = pairings(cells)
    return pairs.loc[pairs.groupby(KEYS)["lead"].idxmin()]
