"""vineshift beside the fastest other library that does the same work."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from pyvinecopulib import sklearn as pv_sklearn
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import IterativeImputer
from sklearn.preprocessing import QuantileTransformer

import vineshift as vs
from bench.accuracy import protocols, tasks
from bench.data import load
from bench.data.simulated import simulated

from .clock import Row, Work, best_seconds, chosen, duration

# Each step: what it does, our way, the peer's name, and the peer's way.
Steps = Iterator[tuple[str, Work, str, Work]]
NONPARAMETRIC, VINES = [pv.families.tll], "pyvinecopulib"
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 2}


@cache
def smooth(name: str, *columns: str) -> np.ndarray:
    """A table's numbers, shuffled and without ties."""
    frame = tasks.isolet_rows().drop(columns=["letter", "part"]) if name == "isolet" else load(name)
    frame = frame[list(columns)] if columns else frame.select_dtypes("number")
    rng = np.random.default_rng(0)
    return rng.permutation(protocols.without_ties(frame.dropna(), rng).to_numpy(float))


def peer_density(trees: int) -> pv_sklearn.VineDensity:
    controls = pv.FitControlsVinecop(family_set=NONPARAMETRIC, trunc_lvl=trees)
    return pv_sklearn.VineDensity(controls=controls, n_jobs=2)


def density(
    X: np.ndarray, n: int, trees: int, calls: str = "fit, score, sample", discrete: bool = False
) -> Steps:
    train, test = X[:n], X[n:]
    if discrete:  # the peer takes a column as discrete only from its type
        train, test = (pd.DataFrame(part).rename(columns=str) for part in (train, test))
        for part, column in itertools.product((train, test), train.columns[::2]):
            part[column] = pd.Categorical(part[column], range(-2, 3), ordered=True)
    work = {
        "fit": lambda model: model.fit(train),
        "score": lambda model: model.score_samples(test),
        "sample": lambda model: model.sample(len(test)),
        "score one row": lambda model: model.score_samples(test[:1]),
        "cdf": lambda model: getattr(model, "vine_", model).cdf(test[:1000]),
    }
    ours, theirs = vs.VineDensity(max_trees=trees), peer_density(trees)
    for call in calls.split(", "):
        yield call, partial(work[call], ours), VINES, partial(work[call], theirs)


def pair() -> Steps:
    u = stats.rankdata(smooth("magic")[:1000, :2], axis=0) / 1001
    controls = pv.FitControlsBicop(family_set=NONPARAMETRIC)
    ours = partial(vs.PairCopula.from_data, u)
    theirs = partial(pv.Bicop.from_data, u, controls=controls)
    yield "fit 1000 rows", ours, VINES, theirs
    at = np.asfortranarray(np.random.default_rng(0).random((10**6, 2)))
    for call in ("pdf", "hfunc1", "hinv1", "cdf"):
        mine, peers = (partial(getattr(fit(), call), at) for fit in (ours, theirs))
        yield f"{call} at a million points", mine, VINES, peers


def mixture(name: str) -> Steps:
    """The peer fits one vine, on our margins' probabilities, which cost it nothing."""
    table = load(name).select_dtypes("number").dropna().drop_duplicates()
    X, held = np.split(table.sample(6400, random_state=0).to_numpy(float)[:, :10], [4000])
    margins = vs.Vine.from_data(X, max_trees=0).bank
    u, v = (special.ndtr(margins.cells(part)[1].T.clip(-5, 5)) for part in (X, held))
    controls = pv.FitControlsVinecop(family_set=NONPARAMETRIC, num_threads=2)
    ours = partial(vs.VineMixture.from_data, X)
    theirs = partial(pv.Vinecop.from_data, u, controls=controls)
    peer = f"{VINES}, one vine"
    yield "fit", ours, peer, theirs
    yield "score", partial(ours().logpdf, held), peer, partial(theirs().pdf, v, num_threads=2)


def permutation_test(x: np.ndarray, y: np.ndarray) -> float:
    """An MMD test as fast as NumPy makes it: one Gram matrix, 200 splits in one product."""
    pooled, rng = np.vstack([x, y]), np.random.default_rng(0)
    squares = (pooled**2).sum(1)
    gram = np.exp(pooled @ pooled.T - squares / 2 - squares[:, None] / 2)
    contrast = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)])
    splits = np.array([contrast, *(rng.permutation(contrast) for _ in range(200))])
    statistics = np.einsum("ij,ij->i", splits @ gram, splits)
    return float((statistics >= statistics[0]).mean())


def narrow() -> Steps:
    X = smooth("magic")[:5000]
    x, y = X[:1000, :2], X[1000:2000, :2]
    peer = partial(permutation_test, x, y)
    yield "MMD test, 1000 + 1000 x 2", partial(vs.mmd_test, x, y), "NumPy", peer
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    yield (
        "fit and impute, 5000 x 10 with 20% gaps",
        lambda: vs.Vine.from_data(gaps).impute(gaps),
        "IterativeImputer",
        partial(IterativeImputer().fit_transform, gaps),
    )


def wide() -> Steps:
    old, new = smooth("isolet")[:1000], 1.2 * smooth("isolet")[1000:2000]
    ours, theirs = (partial(model.fit, old) for model in (vs.VineDensity(), peer_density(1)))
    yield "fit at default depth", ours, f"{VINES}, one tree", theirs

    def by_quantiles() -> np.ndarray:
        shares = QuantileTransformer().fit_transform(new)
        return QuantileTransformer().fit(old).inverse_transform(shares)

    yield (
        "align another 1000 rows",
        lambda: vs.VineAligner().fit(old, X_target=new).transform(new),
        "QuantileTransformer",
        by_quantiles,
    )
    margins_only = partial(stats.ks_2samp, old, new, method="asymp")
    yield "detect_shift", partial(vs.detect_shift, old, new), "ks_2samp", margins_only
    columns = old[:, :100].T.copy()
    yield (
        "Kendall's tau of 100 columns",
        partial(vs.kendall_tau, columns.T),
        VINES,
        lambda: [pv.utils.wdm(*two, "kendall") for two in itertools.combinations(columns, 2)],
    )


def adaptation(task: Callable[[], tasks.Domains], peer: str, theirs: object) -> Steps:
    """The peer sees only labelled rows."""
    problem = protocols.semi_supervised(task(), np.random.default_rng(0)).given(50)
    stacked, labelled, test = problem.stacked(), problem.stacked(False)[:2], problem.X_test
    ours = vs.VineRegressor()
    yield (
        "fit, adapt and predict",
        lambda: ours.fit(*stacked).predict(test),
        peer,
        lambda: theirs.fit(*labelled).predict(test),
    )
    for call, rows in (("predict 1000 rows", test), ("predict one row", test[:1])):
        yield call, partial(ours.predict, rows), peer, partial(theirs.predict, rows)


def supervised(name: str, response: str, n: int, unused: str = "", as_text: str = "") -> Steps:
    """With no shift. CatBoost is the most accurate booster, and LightGBM the fastest to predict."""
    X = load(name).drop(columns=unused.split()).dropna().sample(frac=1, random_state=0)
    y = X.pop(response).to_numpy()
    if classes := y.dtype == object:
        y = y == y[0]
    text = [*as_text.split(), *X.select_dtypes(exclude="number")]
    X = X.astype(dict.fromkeys(text, str)).astype(dict.fromkeys(text, "category"))
    X = X if text else X.to_numpy(float)
    train, test = (X[:n], y[:n]), X[n : n + 20_000]
    ours = (vs.VineClassifier if classes else vs.VineRegressor)()
    accurate = (CatBoostClassifier if classes else CatBoostRegressor)(cat_features=text, **QUIET)
    fast = (LGBMClassifier if classes else LGBMRegressor)(verbose=-1, n_jobs=2).fit(*train)

    def answer(model: object) -> np.ndarray:
        return model.predict_proba(test)[:, 1] if classes else model.predict(test)

    yield "fit", partial(ours.fit, *train), "CatBoost", partial(accurate.fit, *train)
    mine, peers = (np.mean((answer(m) - y[n : n + 20_000]) ** 2) for m in (ours, accurate))
    call = f"predict, with {mine / peers:.2f} of CatBoost's error"
    yield call, partial(answer, ours), "LightGBM", partial(answer, fast)


def own_model() -> Steps:
    domains = tasks.REGRESSION["Turbine"]()
    X, X_new = (side.sample(3000, random_state=0) for side in (domains.source, domains.target))
    y, labels = X.pop("NOX"), X_new.pop("NOX").where(np.arange(3000) < 40)
    own = CatBoostRegressor(**QUIET).fit(X, y)
    model = vs.VineRegressor(estimator=FrozenEstimator(own)).fit(X, y)
    refit = partial(CatBoostRegressor(**QUIET).fit, X, y)
    yield "adapt it to 40 labels", partial(model.adapt, X_new, labels), "fitting it again", refit


POLLUTANTS = "PM2.5", "PM10", "SO2", "NO2", "CO"
CASES: dict[str, Callable[[], Steps]] = {
    "Vine, Isolet 1000 x 617, one tree": lambda: density(smooth("isolet"), 1000, 1),
    "Vine, Isolet 1000 x 40": lambda: density(smooth("isolet")[:, :40], 1000, 39),
    "Vine, MAGIC 300 x 10": lambda: density(smooth("magic"), 300, 9, "fit"),
    "Vine, MAGIC 5000 x 10": lambda: density(
        smooth("magic"), 5000, 9, "fit, score, sample, score one row, cdf"
    ),
    "Vine, Beijing 80,000 x 5": lambda: density(
        smooth("beijing_air_3sites", *POLLUTANTS), 80_000, 4
    ),
    "Vine, simulated and half discrete, 2000 x 8": lambda: density(
        simulated(7000, 8, "discrete"), 2000, 7, discrete=True
    ),
    "Mixture, turbine 4000 x 10": partial(mixture, "gas_turbine"),
    "Mixture, California with whole numbers, 4000 x 9": partial(mixture, "california_housing"),
    "Pair copula": pair,
    "Isolet 1000 x 617": wide,
    "MAGIC": narrow,
    "Regressor, turbine 1000 + 1000 x 9": lambda: adaptation(
        tasks.REGRESSION["Turbine"], VINES, pv_sklearn.VineRegressor(n_jobs=2)
    ),
    "Regressor, Isolet 1000 + 1000 x 616": lambda: adaptation(
        tasks.PAPER["Isolet"], "HistGradientBoosting", HistGradientBoostingRegressor()
    ),
    **{
        f"Regressor, Beijing NO2, {n:,} x 14": partial(
            supervised, "beijing_air_3sites", "NO2", n, "No wd station"
        )
        for n in (1000, 3000, 20_000, 70_000)
    },
    "Regressor, house prices with 70 postcodes, 3000 x 17": partial(
        supervised, "field/king_county", "price", 3000, "date", "zipcode"
    ),
    "Regressor, car prices with 25 models, 3000 x 8": partial(
        supervised, "field/audi_used", "price", 3000
    ),
    **{
        f"Classifier, MAGIC {n:,} x 10": partial(supervised, "magic", "class", n)
        for n in (3000, 15_000)
    },
    "Your own CatBoost model, turbine 3000 x 9": own_model,
}


def rows(words: Sequence[str], folder: Path) -> Iterator[Row]:
    yield "table", "work", "time", "peer", "peer's time", "ratio"
    for case in (case for case in CASES if chosen(case, words)):
        for position, (call, ours, peer, theirs) in enumerate(CASES[case]()):
            mine, peers = best_seconds(ours, 0.5), best_seconds(theirs, 0.5)
            ratio = f"{peers / mine:.3g}" if peers > mine else f"**{peers / mine:.2g}**"
            yield "" if position else case, call, duration(mine), peer, duration(peers), ratio
