"""The page on a model says what the model does."""

import numpy as np
import pandas as pd
import pytest

import vineshift as vs

from .test_regressor import coverage, draw, first, rmse
from .test_standards import spectra

plot = pytest.importorskip("vineshift.plot")


def test_its_figures_are_the_models_and_names_stay_text(rng, tmp_path):
    names = ["<script>a", "b", "c", "$d$"]
    old, new, test = (
        (pd.DataFrame(X, columns=names), y) for X, y in (draw(rng, 200) for _ in "abc")
    )
    model = vs.VineRegressor().fit(*old, X_target=new[0], y_target=first(new[1] + 3, 30))
    page = plot.model_report(model, test[0], test[1] + 3, path=tmp_path / "page.html")
    assert page == (tmp_path / "page.html").read_text("utf-8")
    assert "Adapting helped." in page
    assert f">{rmse(model.predict(test[0]), test[1] + 3):.3g}<" in page
    assert f">{coverage(model, test[0], test[1] + 3):.0%}<" in page
    assert "<script" not in page
    assert "&lt;script&gt;a" in page
    assert "On the 30 labelled target rows" in plot.model_report(model)
    vs.save(model, tmp_path / "model")
    assert "no labelled target row" in plot.model_report(vs.load(tmp_path / "model"))


def test_spectra_are_drawn_along_the_wavelengths(rng):
    old, new, y = spectra(rng, 200)
    model = vs.VineRegressor().fit(old[:100], y[:100], X_target=new[100:])
    for page in (plot.model_report(model), plot.html_report(old[:100], new[100:])):
        assert page.count("<svg") == 1
        assert "target less source" in page
    wide = rng.normal(size=(200, 40))
    assert "target less source" not in plot.html_report(wide[:100], wide[100:])


@pytest.mark.parametrize(
    "model", [vs.VineRegressor(), vs.VineRegressor("paper"), vs.VineClassifier()]
)
def test_a_model_with_no_target(rng, model):
    X, y = draw(rng, 120)
    y = np.where(y > 0, 1, 0)
    assert "60 labelled rows" in plot.model_report(model.fit(X[:60], y[:60]), X[60:], y[60:])


def test_bad_arguments(rng):
    X, y = draw(rng, 30)
    with pytest.raises(TypeError, match="VineDensity"):
        plot.model_report(vs.VineDensity().fit(X))
    with pytest.raises(ValueError, match="both X and y"):
        plot.model_report(vs.VineRegressor().fit(X, y), X)
