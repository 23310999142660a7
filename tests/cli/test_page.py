"""What the report says of a colour, and whether its pictures can be read."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from oracle import cloud
from scipy import stats

from arraypca import PCA, open_matrix
from arraypca._cli import page, page_pictures
from arraypca._cli.page_groups import colour_column
from arraypca._io.side_columns import typed
from arraypca._pca.fitted import Fitted
from arraypca._pca.pca import fit_logged

SCORES = cloud(60, 4)
GROUPS = np.arange(60) % 3


def column(values, name="kind"):
    return typed(name, np.array(values, object), str)


@pytest.fixture
def page_of(tmp_path):
    def page_of(table, values=None, name="kind", command="", **options):
        table = pd.DataFrame(table).rename(columns=str)
        table.to_parquet(tmp_path / "t.parquet")
        rows = open_matrix(tmp_path / "t.parquet").with_own_ids()
        model = PCA(**options).fit(table)
        colour = None if values is None else column(values, name)
        return page.page(model, rows, np.zeros(rows.shape[1], int), colour, command)

    pytest.importorskip("pyarrow")
    return page_of


@pytest.fixture
def drawings(monkeypatch):
    """Collect each picture's function and size in place of drawing it, which takes long."""
    found = []

    def collect(draw, height, width=page_pictures._WIDTH):
        found.append((draw, (width, height)))
        return "picture"

    monkeypatch.setattr(page_pictures, "_picture", collect)
    return found


def words(source):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split())


def test_groups_explain_what_an_analysis_of_variance_says():
    labels = np.array(["a", "b", "c", None], object)[np.arange(60) ** 2 % 7 % 4]
    labels[[3, 8]] = None
    found = colour_column(column(labels), SCORES)
    f = stats.f_oneway(*(SCORES[labels == name] for name in "abc")).statistic
    assert found.n_blank == 2
    assert_allclose(found.explained.shares, 2 * f / (2 * f + 55))
    limit = stats.f.ppf(0.99, 2, 55)
    assert found.explained.limit == pytest.approx(2 * limit / (2 * limit + 55))


@pytest.mark.parametrize("unit", [1, 1e200])
def test_a_number_explains_its_squared_correlation(unit):
    values = SCORES[:, 1] + np.sin(np.arange(60))
    found = colour_column(column([None, np.inf, *(unit * values[2:]).tolist()]), SCORES)
    assert (found.is_scale, found.n_blank) == (True, 2)
    assert_allclose(found.explained.shares, np.corrcoef(values[2:], SCORES[2:].T)[0, 1:] ** 2)


def test_chance_is_what_noise_gives():
    noise = np.random.default_rng(0).standard_normal((12, 5000))
    explained = colour_column(column(list("abcdef") * 2), noise).explained
    assert explained.by_chance == pytest.approx(5 / 11)
    assert explained.shares.mean() == pytest.approx(5 / 11, abs=0.01)
    assert np.mean(explained.shares > explained.limit) == pytest.approx(0.01, abs=0.004)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([3, 1, 2] * 20, ["1", "2", "3"]),
        ([2007.0, 2008.0, None] * 20, ["2007", "2008", "blank"]),
        ([0.5, 1.5] * 30, None),
        (list(range(30)) * 2, None),
        ([31, 45, 45, 52, 60, 67], None),
    ],
)
def test_few_whole_numbers_that_repeat_are_groups(values, names):
    assert (
        getattr(colour_column(column(values), SCORES[: len(values)]).colouring, "names", None)
        == names
    )


def test_the_page_gives_each_share_and_computes_the_scores_once(page_of, drawings, monkeypatch):
    X = SCORES + 20 * GROUPS[:, None] * [1, 0, 0, 0]
    calls = []
    scores_on = Fitted.scores_on
    monkeypatch.setattr(Fitted, "scores_on", lambda *given: calls.append(1) or scores_on(*given))
    source = page_of(X, GROUPS.tolist())
    scores = pd.DataFrame(PCA().fit_transform(X))
    shares = scores.groupby(GROUPS).transform("mean").var() / scores.var()
    for number, share in enumerate(shares, 1):
        assert f"PC{number} {share:.1%} {'yes' if number == 1 else 'no'}" in words(source)
    assert (len(calls), source.count(" against PC")) == (1, 6)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ([None] * 60, "is blank in every row"),
        (["a"] * 60, "has only one value"),
        ([0.5] * 60, "has only one value"),
        ([f"id{row}" for row in range(60)], "a different value in each of its 60 rows"),
        ([f"g{row % 25}" for row in range(60)], "The other 6 are dark grey"),
        (["a", "b", None] * 20, "20 rows are blank"),
        (np.linspace(-1, 1, 60).tolist(), "read as a scale"),
    ],
)
def test_the_page_says_what_is_odd_about_a_colour(page_of, drawings, values, said):
    found = words(page_of(SCORES, values))
    assert said in found
    assert not re.search(r"\b(nan|inf)\b", found)


@pytest.mark.parametrize(("rows", "count", "n_pairs"), [(60, 1, 1), (60, 3, 3), (3, 3, 1)])
def test_fewer_than_four_components_have_fewer_pairs(page_of, drawings, rows, count, n_pairs):
    source = page_of(SCORES[:rows], (["a", "a", "b"] * 20)[:rows], n_components=count)
    assert source.count(" against ") == n_pairs


def test_rows_with_no_cell_explain_nothing(page_of, drawings):
    X = np.vstack([SCORES, np.full((2, 4), np.nan)])
    found = words(page_of(X, [*GROUPS.tolist(), 7, 7], missing="impute"))
    assert "With 60 rows in 3 groups" in found
    assert "2 rows have no cell" in found


def test_the_colour_and_the_command_stay_text(page_of, drawings):
    command = "arraypca fit '<script>$x & {{ 7 * 7 }}.csv'"
    source = page_of(SCORES, ["<b>$a$", "b"] * 30, name="<u>", command=command)
    assert not re.search("<(script|b|u)>", source)
    assert all(text in words(source) for text in (command, "<b>$a$ (30)", "By <u>"))


def test_a_wide_table_lists_the_heaviest_of_its_first_component(page_of, drawings):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.1, (40, 500))
    X[:, :450] += rng.normal(0, 1, (40, 1))
    X[:, 450:] += np.repeat(rng.normal(0, 1, (40, 5)), 10, axis=1)
    weights = PCA(1).fit(X).components_[0]
    listed = " ".join(f"{at} {weights[at]:.3f}" for at in np.argsort(-np.abs(weights))[:5])
    assert f"Heaviest in PC1 Weight {listed}" in words(page_of(X))


def test_no_text_in_a_picture_is_under_10_px_on_a_phone(page_of, drawings):
    table = pd.DataFrame(cloud(70, 12)).add_prefix("a rather long name of a gene, ")
    table.iloc[5] += 30
    page_of(table, np.linspace(0, 1, 70).tolist(), n_components=2)
    assert len(drawings) == 6
    for draw, (width, height) in drawings:
        figure = Figure((width, height), layout="constrained")
        draw(figure.subplots())
        shown_width = 358 if width == page_pictures._WIDTH else 704
        smallest = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
        assert smallest / 72 * shown_width / width >= 10


def test_the_page_of_transposed_counts_is_that_of_their_logs(page_of, drawings, tmp_path):
    logs = np.abs(cloud(80, 8, [3, 2, *[0.1] * 6]))
    logs[:, 0] += 8
    logs[4, 5] += 9
    samples = [f"s{row}" for row in range(80)]
    genes = pd.Index(list("abcdefgg"), name="gene")
    pd.DataFrame(np.expm1(logs.T), genes, samples).to_csv(tmp_path / "genes.csv")
    rows = open_matrix(tmp_path / "genes.csv", id_column="gene", header=0, transpose=True)
    found = words(page.page(fit_logged(PCA(2), rows), rows, np.zeros(8, int)))
    assert "taken as log(1 + x)" in found
    assert "was transposed" in found
    plain = words(page_of(pd.DataFrame(logs, samples, list("abcdefgh")), n_components=2))
    outlier = re.compile(r"Oddest cell (s4 \S+ \S+ f)")
    assert outlier.search(found)[1] == outlier.search(plain)[1]
