"""Tables and plots."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from oracle import cloud, host
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from arraypca import PCA, IncrementalPCA, plot, report
from arraypca._cli import main
from arraypca._drawing import colours, features, points

NAMES = ["$x_$", "_hidden", r"50% \frac{", "plain"]
TABLE = pd.DataFrame(cloud(p=4) * [1, 10, 100, 1], columns=NAMES, index=np.arange(500) * 2)


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png")
    return ax


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("standardize", [False, True])
def test_correlations_are_those_of_features_and_scores(kind, standardize):
    model = kind(3, standardize=standardize).fit(TABLE)
    table = report.loadings(model, "correlations")
    assert list(table.index) == NAMES
    np.testing.assert_allclose(table, np.corrcoef(TABLE.T, model.transform(TABLE).T)[:4, 4:])


def test_a_constant_feature_has_no_correlation():
    model = PCA().fit(TABLE.assign(plain=3.0))
    assert not report.loadings(model, "correlations").loc["plain"].any()


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_reconstruction_error_by_row(options):
    model = PCA(2, **options).fit(TABLE)
    expected = ((TABLE - model.inverse_transform(model.transform(TABLE))) ** 2).sum(axis=1)
    pd.testing.assert_series_equal(
        report.reconstruction_error(model, TABLE), expected, check_names=False
    )


def test_every_backend(backend):
    X, labels = backend(cloud().astype("f4")), backend.asarray(np.arange(500, dtype="i4") % 3)
    model = PCA(3).fit(X)
    assert report.summary(model)["cumulative"].iloc[-1] == pytest.approx(
        host(model.explained_variance_ratio_).sum()
    )
    assert report.reconstruction_error(model, X).mean() == pytest.approx(
        7 * model.noise_variance_ * 499 / 500, rel=1e-4
    )
    assert len(plot.biplot(model, X, labels).get_legend().get_texts()) == 3
    assert len(plot.scree(model).patches) == len(plot.loadings(model).get_xticks()) == 3


def test_names_are_drawn_as_typed():
    model, labels = (
        PCA(standardize=True).set_output(transform="pandas").fit(TABLE),
        np.resize(NAMES, 500),
    )
    ax = drawn(plot.biplot(model, TABLE, labels))
    groups = ax.texts, ax.get_legend().get_texts(), drawn(plot.loadings(model)).get_yticklabels()
    for texts in groups:
        assert sorted(text.get_text() for text in texts) == sorted(NAMES)
        assert not any(text.get_parse_math() for text in texts)


def test_scores_are_drawn_on_the_given_axes():
    model, ax = PCA(whiten=True, standardize=True).fit(TABLE), Figure().subplots()
    assert plot.scores(model, TABLE, components=(3, 1), ax=ax) is ax
    assert ax.get_xlabel() == f"PC3 ({model.explained_variance_ratio_[2]:.1%})"
    places = np.sort(ax.collections[0].get_offsets(), axis=0)
    np.testing.assert_allclose(places, np.sort(model.transform(TABLE)[:, [2, 0]], axis=0))


def test_a_sample_of_many_rows_keeps_rare_classes_and_outliers():
    X, labels = cloud(300_000, 3), np.zeros(300_000, int)
    X[5], labels[7] = 500, 1
    model = PCA(2).fit(X)
    places = plot.scores(model, X, labels).collections[0].get_offsets()
    assert len(places) < 21_000
    for wanted in model.transform(X[[5, 7]]):
        assert np.isclose(places, wanted).all(axis=1).any()


@pytest.mark.parametrize(
    ("labels", "keys"),
    [(np.linspace(0, 1, 500), 0), ([f"c{i % 50}" for i in range(500)], 20), (["a", None] * 250, 2)],
)
def test_kinds_of_labels(labels, keys):
    ax = drawn(plot.scores(PCA(2).fit(TABLE), TABLE, labels))
    assert len(ax.get_legend().get_texts()) == keys if keys else len(ax.figure.axes) == 2


def test_many_features_are_cut_to_the_heaviest():
    X = cloud(300, 1000, np.ones(200))
    X[:, 777] *= 50
    model = PCA().fit(X)
    names = [text.get_text() for text in plot.loadings(model).get_yticklabels()]
    assert (len(names), "x777" in names) == (25, True)
    assert len(drawn(plot.biplot(model, X)).texts) == 10
    assert "not reached" in plot.scree(PCA(3).fit(X)).get_legend().get_texts()[-1].get_text()


def test_errors():
    with pytest.raises(NotFittedError):
        report.summary(PCA())
    with pytest.raises(ValueError, match="from 1 to the model's 1"):
        plot.scores(PCA(1).fit(TABLE), TABLE)
    with pytest.raises(ValueError, match="2 labels for 500 rows"):
        plot.scores(PCA(2).fit(TABLE), TABLE, [0, 1])
    with pytest.raises(ValueError, match="center=True"):
        report.loadings(PCA(center=False).fit(TABLE), "correlations")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_tables_keep_their_labels_both_ways(library):
    model = PCA().set_output(transform=library).fit(TABLE)
    scores, loadings = model.transform(TABLE), report.loadings(model)
    assert list(scores.columns) == list(loadings.columns) == list(report.summary(model).index)
    restored = model.inverse_transform(scores[list(scores.columns)[::-1]])
    assert (type(restored), list(restored.columns)) == (type(scores), NAMES)
    np.testing.assert_allclose(restored, TABLE, atol=1e-9)
    if library == "pandas":
        pd.testing.assert_frame_equal(restored, TABLE)
        pd.testing.assert_frame_equal((TABLE - model.mean_) @ loadings, scores, check_names=False)


@pytest.mark.parametrize("nested", [False, True])
def test_a_pipeline_that_ends_in_a_pca(nested):
    last = make_pipeline(PCA(2)) if nested else PCA(2)
    pipeline, alone = make_pipeline(StandardScaler(), last), PCA(2, standardize=True)
    for model in (pipeline, alone):
        model.fit(TABLE)
    for table in (report.summary, report.loadings, lambda model: report.outliers(model, TABLE)):
        pd.testing.assert_frame_equal(table(pipeline), table(alone))
    assert report.reconstruction_error(pipeline, TABLE).index.equals(TABLE.index)
    assert sorted(text.get_text() for text in plot.biplot(pipeline, TABLE).texts) == sorted(NAMES)
    assert len(plot.scree(pipeline).patches) == len(plot.loadings(pipeline).get_xticks()) == 2
    with pytest.raises(TypeError, match=r"Pipeline that ends in a .*StandardScaler"):
        report.summary(pipeline[:1])


def boxes(texts):
    return [Text.get_window_extent(text) for text in texts if text.get_text()]


def assert_apart(found):
    assert all(box.count_overlaps(found) == 1 for box in found)


@pytest.mark.parametrize("k", [2, 8, 12, 150])
@pytest.mark.parametrize("width", [3.5, 7])
def test_a_scree_of_small_shares_fills_its_axes_and_its_labels_are_apart(k, width):
    model = PCA(k).fit(cloud(400, 300, np.linspace(2, 1, 300)))
    ax = drawn(plot.scree(model, ax=Figure((width, 3), layout="constrained").subplots()))
    assert ax.get_ylim()[1] < 2.1 * model.explained_variance_ratio_[0]
    ticks = [text for text in ax.get_xticklabels() if 0.3 < text.get_position()[0] < k + 0.7]
    assert_apart(boxes([*ticks, *ax.get_legend().get_texts()]))


def test_a_scree_has_a_log_scale_where_most_bars_would_not_show():
    steep = PCA().fit(cloud(100, 30, np.geomspace(1, 1e-3, 20)))
    assert (ax := plot.scree(steep)).get_yscale() == "log"
    assert ax.get_ylim()[0] > steep.explained_variance_ratio_[19] / 2
    assert plot.scree(steep, log=False).get_yscale() == "linear"
    assert plot.scree(PCA().fit(TABLE), log=True).get_yscale() == "log"


def test_a_biplot_shows_each_axis_and_keeps_its_names_off_the_arrows():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.1, (200, 400))
    X[:, :380] += rng.normal(0, 1, (200, 1))
    X[:, 380:] += rng.normal(0, 1, (200, 1))
    table = pd.DataFrame(X).add_prefix("a rather long name of a gene, ")
    model = PCA(2).fit(table)
    ax = drawn(plot.biplot(model, table, pd.Series(X[:, 0] > 0, name="$kind")))
    assert (ax.get_title("right"), ax.get_legend().get_title().get_text()) == (
        "The heaviest 10 of 400 features",
        "$kind",
    )
    shown = {text.get_text()[-3:] for text in ax.texts}
    assert shown >= {name[-3:] for name in report.loadings(model).abs().idxmax()}
    tips = ax.transData.transform([text.xy for text in ax.texts])
    assert not any(box.padded(4).count_contains(tips) for box in boxes(ax.texts))
    assert_apart(boxes(ax.texts))


def test_points_can_be_named():
    model, few = PCA(2).fit(TABLE), TABLE[:4].set_axis(NAMES)
    assert {text.get_text() for text in drawn(plot.scores(model, few, names=True)).texts} == set(
        NAMES
    )
    ax = drawn(plot.scores(model, TABLE, names=[None, "second", *[""] * 498]))
    np.testing.assert_allclose([text.xy for text in ax.texts], model.transform(TABLE)[1:2])
    assert_apart(boxes(drawn(plot.biplot(model, TABLE, names=True)).texts))


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize(
    "labels", [range(4), range(2000, 2004), pd.MultiIndex.from_product([["a", "b"], ["x", "y"]])]
)
def test_labels_that_are_not_strings(kind, labels):
    table = TABLE.set_axis(labels, axis=1)
    model = kind().set_output(transform="pandas").fit(table)
    scores = (table - model.mean_) @ report.loadings(model)
    renamed = scores.set_axis(["PC1", "PC2", "PC3", "PC4"], axis=1).iloc[:, ::-1]
    pd.testing.assert_frame_equal(model.inverse_transform(renamed), table, check_column_type=False)
    assert report.loadings(model.fit(table.to_numpy())).index[0] == "x0"


def test_a_step_without_names_does_not_lose_them():
    pipeline = make_pipeline(FunctionTransformer(np.abs), "passthrough", StandardScaler(), PCA(2))
    assert list(report.loadings(pipeline.fit(TABLE)).index) == NAMES


def test_labels_follow_a_shuffled_table():
    model, shuffled = PCA(2).fit(TABLE), TABLE.sample(frac=1, random_state=0)
    first = pd.Series(model.transform(TABLE)[:, 0], TABLE.index)
    (dots,) = plot.scores(model, shuffled, first).collections
    np.testing.assert_allclose(dots.get_array(), dots.get_offsets()[:, 0])


@pytest.mark.parametrize("shape", [(57, 300), (57, 52)])
def test_the_page_judges_outliers_by_a_few_components(tmp_path, shape):
    X = cloud(*shape, 1 / np.arange(1, shape[1] + 1))
    X[7] += 0.3 * np.random.default_rng(1).standard_normal(shape[1])
    np.save(tmp_path / "x.npy", X)
    assert main(["fit", str(tmp_path / "x.npy"), "--report", str(tmp_path / "r.html")]) == 0
    section = (tmp_path / "r.html").read_text("utf-8").partition("<h2>Outliers")[2]
    expected = report.outliers(PCA(5).fit(X), X).outlier
    assert "By the first 5 components" in section
    assert set(map(int, re.findall(r"<tr><th>(\d+)<td>", section))) == set(expected.index[expected])
    assert expected[7]
    assert expected.sum() <= 4


def test_names_cover_no_outlier():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, 1, (300, 2)), rng.normal(9, 0.5, (6, 2)), [[-9, 0], [0, -9]]])
    model, names = PCA().fit(X), [None] * 300 + [f"outlier {row}" for row in range(8)]
    ax = drawn(plot.biplot(model, X, names=names))
    dots = ax.transData.transform(model.transform(X))
    assert len(ax.texts) == 2 + 8
    assert not any(box.padded(2).count_contains(dots) for box in boxes(ax.texts))
    assert_apart(boxes(ax.texts))


def test_blanks_are_grey_and_lie_underneath():
    labels = [*(f"c{row % 20}" for row in range(400)), *[None] * 100]
    painted = plot.scores(PCA(2).fit(TABLE), TABLE, labels).collections[0].get_facecolors()[:, :3]
    assert list(np.ptp(painted, axis=1) == 0) == [True] * 100 + [False] * 400
    assert len(np.unique(painted, axis=0)) == 21


@pytest.mark.parametrize("name", [int, "{0} [YR{0}]".format])
def test_a_heat_map_skips_no_year(name):
    table = pd.DataFrame(cloud(90, 61).cumsum(axis=1), columns=map(name, range(1960, 2021)))
    model = PCA(3).fit(table)
    ax = drawn(plot.loadings(model))
    np.testing.assert_allclose(ax.images[0].get_array(), model.components_.T)
    labels = ax.get_yticklabels()
    assert [text.get_text() for text in labels] == list(map(str, table.columns[ax.get_yticks()]))
    assert len(labels) > 6
    assert_apart(boxes(labels))
    assert len(plot.loadings(model, top=9).images[0].get_array()) == 9


@pytest.mark.parametrize("names", [["b2", "b1", "b3"], ["a1", "b2", "b3"], ["b1", "b1", "b3"]])
def test_other_names_are_no_series(names):
    assert not features.are_drawn_whole([*names, *(f"b{number}" for number in range(4, 40))])


def test_every_component_has_its_share_of_the_heaviest():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.1, (60, 500))
    X[:, :470] += rng.normal(0, 1, (60, 1))
    X[:, 470:] += rng.normal(0, 1, (60, 1))
    model = PCA(2).fit(X)
    sizes = report.loadings(model).abs()
    expected = [*sizes.PC1.nlargest(13).index, *sizes.PC2.nlargest(12).index]
    assert [text.get_text() for text in plot.loadings(model).get_yticklabels()] == expected


def test_a_sample_of_many_rows_makes_no_group_of_its_extremes():
    X = np.random.default_rng(0).standard_normal((300_000, 2))
    shown = X[points.sample(X, colours.plain(len(X)))]
    counts, _ = np.histogram(np.abs(shown), [2.8, 3.1, 3.4, 3.7, 4])
    assert list(counts) == sorted(counts, reverse=True)


def test_a_polars_series_names_its_legend():
    labels = pytest.importorskip("polars").Series("kind", ["a", "b"] * 250)
    assert (
        plot.scores(PCA(2).fit(TABLE), TABLE, labels).get_legend().get_title().get_text() == "kind"
    )


@pytest.mark.parametrize("top", [40, 60])
def test_every_feature_that_is_asked_for_is_named(top):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 60))).add_prefix("gene")
    assert len(plot.loadings(PCA(3).fit(table), top=top).get_yticklabels()) == top
