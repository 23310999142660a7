"""Every lookup of ids finds what a dict would, and ids are read from any container."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from arraypca._search.store import ids, lookup

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")


def random_strings(rng, count):
    """Short and long ones that share much, with repeats, the empty one and several scripts."""
    letters = np.array(list("ab\né🙂"))
    stems = ["", "x" * 7, "x" * 8, "y" * 130]
    return [
        stems[rng.integers(4)] + "".join(rng.choice(letters, rng.integers(6))) for _ in range(count)
    ]


def first_positions(held, wanted):
    positions = {one: position for position, one in reversed(list(enumerate(held)))}
    return [positions.get(one, -1) for one in wanted]


@pytest.mark.parametrize("kind", [lookup.TextsInDict, lookup.HashedTexts])
@pytest.mark.parametrize("count", [1, 2, 50, 3000])
def test_strings(kind, count):
    if kind is lookup.HashedTexts:
        pytest.importorskip("numba")
    rng = np.random.default_rng(count)
    held, wanted = random_strings(rng, count), random_strings(rng, 500)
    table = kind(ids.as_ids(held, "text"))
    for some in (wanted, held, []):
        found = table.positions_of(ids.as_ids(some, "text"))
        assert_array_equal(found, first_positions(held, some))


@pytest.mark.parametrize("held_type", ["u4", "i8"])
def test_integers_that_would_wrap_around_are_not_found(held_type):
    held = [7, 2**32 - 1, 0, 7, 3]
    wanted = [7, -1, 2**32 + 7, 2**32, 3, 0, 2**32 - 1, 2**63 - 1]
    found = lookup.lookup_of(np.array(held, held_type)).positions_of(np.array(wanted))
    assert_array_equal(found, first_positions(held, wanted))


def test_taking_strings_in_many_pieces():
    rng = np.random.default_rng(0)
    strings, positions = random_strings(rng, 300), rng.integers(300, size=20_000)
    taken = ids.as_ids(strings, None)[positions]
    assert taken.tolist() == [strings[position] for position in positions]
    assert taken[np.array([19_999])].tolist() == [strings[positions[-1]]]


@pytest.mark.parametrize("values", [[f"é{n}" for n in range(9000)], list(range(-5, 8995))])
@pytest.mark.parametrize(
    "container",
    [
        iter,
        np.array,
        lambda values: pd.Series(values, index=np.arange(9000.0)[::-1]),
        pd.Categorical,
        pl.Series,
        lambda values: pa.chunked_array([values[:10], values[10:]]),
    ],
)
def test_long_containers_keep_their_order(container, values):
    assert ids.as_ids(container(values), None, in_order=True).tolist() == values


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("a", 5, "holds 5"),
        (5, "a", "holds 'a'"),
        ("a", None, "holds None"),
        ("a", "b\0", "NUL"),
        ("a", "\udc80", "surrogate"),
        (-1, 2**63, "Use strings"),
    ],
)
def test_a_bad_id_is_found_in_any_piece(first, last, message):
    for count in (1, 4096):
        with pytest.raises(ValueError, match=message):
            ids.as_ids([first] * count + [last], None)
