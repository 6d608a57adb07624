"""A vine's error on one sharply curved pair, in nats a row, as its rows grow."""

import numpy as np
from scipy import stats

import vineshift as vs


def error(n: int) -> float:
    x, noise = np.random.default_rng(0).normal(size=(2, n + 20_000))
    X = np.c_[x, np.sin(2 * x) + 0.2 * noise]
    exact = stats.norm.logpdf(x) + stats.norm.logpdf(noise) + np.log(5)
    return float(np.mean(exact[n:] - vs.Vine.from_data(X[:n]).logpdf(X[n:])))


if __name__ == "__main__":
    print({n: round(error(n), 3) for n in (3000, 30_000, 300_000, 1_000_000)})
