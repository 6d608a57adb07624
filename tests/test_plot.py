"""The pictures show the right things, and the page is self-contained text."""

from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
pytest.importorskip("matplotlib")

from matplotlib.colors import to_hex  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

import vineshift as vs  # noqa: E402
from vineshift import plot  # noqa: E402
from vineshift.plot._style import CHANGED  # noqa: E402

AWKWARD = ["<script>x</script>", "$a_{b$", "温度 & co"]


def table(seed, shifted):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(500, 4))
    b = (0.3 if shifted else 3) * z[:, 0] + z[:, 1]
    frame = pd.DataFrame({"a": z[:, 0], "b": b / b.std(), "moved": z[:, 0] + z[:, 2] + 9 * shifted})
    return frame.assign(kind=np.where(z[:, 2] + z[:, 3] > 0, "high", "low"))


@pytest.fixture(scope="module")
def shift():
    source, target = table(0, False), table(1, True)
    return source, target, vs.detect_shift(source, target)


def test_tree_marks_what_changed(shift):
    report = shift[2]
    (axes,) = plot.tree(report, figure=Figure()).axes
    nodes = {text.get_text(): text for text in axes.texts if text.get_text() in report.columns}
    marked = [n for n, t in nodes.items() if to_hex(t.get_bbox_patch().get_facecolor()) == CHANGED]
    assert marked == report.changed_margins == ["moved"]
    at = {tuple(text.get_position()): name for name, text in nodes.items()}
    edges = zip(axes.collections[0].get_segments(), axes.collections[0].get_colors(), strict=True)
    drawn = [
        {at[tuple(end)] for end in ends} for ends, colour in edges if to_hex(colour) == CHANGED
    ]
    assert drawn == [{a, b} for a, b, _ in report.changed_copulas]
    assert {"a", "b"} in drawn


@pytest.mark.parametrize(("depth", "star"), [(0, True), (0, False), (2, False)])
def test_names_in_a_tree_do_not_overlap(rng, depth, star):
    z = rng.normal(size=(200, 25))
    z = z[:, :1] + z * (np.arange(25) > 0) if star else z.cumsum(1)
    frame = pd.DataFrame(z).add_prefix("a_rather_long_name_")
    figure = plot.tree(vs.Vine.from_data(frame, "gaussian", 3), depth, figure=Figure())
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts if "rath" in text.get_text()]
    assert len(boxes) == 25 - depth
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_wide_tables_name_only_the_largest_changes(rng):
    source, target = rng.normal(size=(2, 300, 60)).cumsum(2)
    target[:, 17] += 30
    report = vs.detect_shift(source, target)
    assert [text.get_text() for text in plot.tree(report, figure=Figure()).axes[0].texts] == ["17"]
    (stem,) = plot.effects(report, figure=Figure()).axes[0].collections[1].get_segments()
    assert stem[1].tolist() == [17, report.evidence.effect[17]]


def test_margins_put_the_largest_change_first(shift):
    first = plot.margins(*shift, figure=Figure()).axes[0]
    assert first.get_title("left").startswith("moved\nchanged")
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in first.lines]
    np.testing.assert_allclose(peaks, [0, 9], atol=0.8)
    (bars,) = plot.margins(*shift, columns=["kind"], figure=Figure()).axes
    shares = [np.mean(side["kind"] == level) for side in shift[:2] for level in ("high", "low")]
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], shares)


def test_contours_hold_their_share_of_the_rows(shift, rng):
    (axes,) = plot.pairs(*shift, columns=[("a", "b")], figure=Figure()).axes
    for contours, side in zip(axes.collections, shift[:2], strict=True):
        inside = [path.contains_points(side[["a", "b"]]).mean() for path in contours.get_paths()]
        np.testing.assert_allclose(inside, [0.95, 0.75, 0.4], atol=0.08)
    copula = vs.PairCopula.from_data(rng.random((200, 2)))
    inner = plot.pair_copula(copula, figure=Figure()).axes[0].collections[0].get_paths()[-1]
    assert np.hypot(*inner.vertices.T).mean() == pytest.approx(np.sqrt(-2 * np.log(0.6)), abs=0.08)


def test_predictions_mark_the_rows_outside_the_interval(shift):
    source = shift[0]
    X, y = source.drop(columns="b"), source["b"]
    model = vs.VineRegressor().fit(X[:300], y[:300])
    axes = plot.predictions(model, X[300:], y[300:], 0.8, order="rows", figure=Figure()).axes[0]
    low, high = model.predict_interval(X[300:], 0.8).T
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), model.predict(X[300:]))
    outside = np.flatnonzero((y[300:] < low) | (y[300:] > high))
    assert len(outside) and axes.lines[2].get_xdata().tolist() == outside.tolist()
    with pytest.raises(ValueError, match="model_report draws a classifier"):
        plot.predictions(vs.VineClassifier().fit(X, y > y.median()), X)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else None, data))


def test_page_is_self_contained_and_names_stay_text(shift, tmp_path):
    source, target = (side.set_axis([*AWKWARD, "kind"], axis=1) for side in shift[:2])
    html = plot.html_report(source, target, path=tmp_path / "a.html", title="<b>", notes=["<i>"])
    assert (tmp_path / "a.html").read_text(encoding="utf-8") == html
    page = Page(html)
    assert page.tags.count("svg") == 3
    assert not {"script", "img", "link", "b", "i"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    for name in AWKWARD:
        assert ("td", name) in page.texts and ("text", name) in page.texts


@pytest.mark.parametrize("columns", [["gone"], ["fixed", "gone"], ["fixed", "gone", "rare"]])
def test_page_survives_degenerate_columns(rng, columns):
    source = pd.DataFrame({"fixed": 1.0, "gone": rng.random(30), "rare": np.arange(30) == 3})
    html = plot.html_report(source[columns], source.assign(gone=np.nan)[columns])
    assert "missing: 0% \N{RIGHTWARDS ARROW} 100%" in html


def test_bad_arguments_are_named(shift):
    with pytest.raises(TypeError, match="model must be"):
        plot.tree(shift[0])
    with pytest.raises(ValueError, match="depth is 1"):
        plot.tree(shift[2], 1)
    with pytest.raises(ValueError, match="columns names 'z'"):
        plot.margins(*shift, columns=["z"])
