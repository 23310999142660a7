"""Prepare the queries for the compiled scan, before it reads any row."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..._backend.cpu.compiler import compiled_helper
from ..._backend.space import HostArray
from .scan_tables import ROUNDING_OF_A_BOUND, SCALE_UNIT, LayerTables, Queries

NEVER, FIRST, LATER = range(3)
"""The turns in which a query may scan a list.

A query's first lists are the four whose centroids have the highest products with it. They are
scanned before its other probed lists, so that few later rows are worth scoring.
"""

# The lists in the first turn. With 32, 50% more rows were scored exactly on real embeddings.
_FIRST_LISTS = 4
# A row's scale is rounded to units of 1 / SCALE_UNIT. This allows for that, with some to spare.
_ROUNDING_OF_A_SCALE = 3 / SCALE_UNIT


class Asked(NamedTuple):
    """Queries that are ready for the scan. Each array has a row for each query."""

    first: HostArray
    """The query's first coordinate."""
    rest: HostArray
    """The query's other coordinates, in the order of the code's fields."""
    own_residuals: HostArray
    """The rest scaled to unit length, less the centroid that has the highest product with it."""
    centroid_products: HostArray
    """The rest's product with each centroid, plus a margin for the rounding of a row's scale."""
    rounding: HostArray
    """The margin for float32's rounding, for a row of unit length."""
    turns: HostArray
    """For each list, `NEVER`, `FIRST` or `LATER`."""


@register_jitable  # type: ignore[untyped-decorator]
def ask(layer: LayerTables, queries: Queries) -> Asked:
    """Compute what the scan needs of each query before it reads any row, as an `Asked`.

    That is the query's coordinates in the order of the code's fields, its own residual from the
    centroid that has the highest product with it, margins for rounding, and the turn in which it
    scans each list. The turn is `NEVER` for a list that it does not probe, `FIRST` for the four
    with the highest products, and `LATER` for the others.
    """
    n_queries, n_lists = queries.products.shape
    asked = Asked(
        first=np.empty(n_queries, np.float32),
        rest=np.empty((n_queries, len(layer.order)), np.float32),
        own_residuals=np.empty((n_queries, len(layer.order)), np.float32),
        centroid_products=np.empty((n_queries, n_lists), np.float32),
        rounding=np.empty(n_queries, np.float32),
        turns=np.empty((n_queries, n_lists), np.uint8),
    )
    for query in range(n_queries):
        _prepare_query(layer, queries, query, asked)
    return asked


@compiled_helper
def _prepare_query(layer: LayerTables, queries: Queries, query: int, asked: Asked) -> None:
    """Fill in row number `query` of each array of `asked`, from that row of `queries`.

    It gets the query's first coordinate, its others in the order of the fields, and its residual:
    those others at unit length, less the centroid that has the highest product with them. It also
    gets the centroids' products plus a margin, a margin for float32's rounding, and the turn in
    which the query scans each list: `FIRST`, `LATER` or `NEVER`.
    """
    coordinates = queries.coordinates[query]
    products = queries.products[query]
    squares = np.float32(0)
    for index in range(1, len(coordinates)):
        squares += coordinates[np.uint64(index)] * coordinates[np.uint64(index)]
    rest_length = np.sqrt(squares)
    asked.first[query] = coordinates[0]
    asked.rounding[query] = ROUNDING_OF_A_BOUND * np.sqrt(squares + coordinates[0] * coordinates[0])

    likeliest = 0
    for centroid in range(len(products)):
        margin = rest_length * _ROUNDING_OF_A_SCALE
        asked.centroid_products[query, centroid] = products[centroid] + margin
        n_likelier = _count_above(products, products[centroid])
        turn = FIRST if n_likelier < _FIRST_LISTS else LATER
        asked.turns[query, centroid] = turn if n_likelier < queries.n_probed else NEVER
        if products[centroid] > products[likeliest]:
            likeliest = centroid

    to_unit_length = np.float32(1) / rest_length if rest_length > 0 else np.float32(1)
    for field in range(len(layer.order)):
        value = coordinates[layer.order[field]]
        asked.rest[query, field] = value
        asked.own_residuals[query, field] = (
            value * to_unit_length - layer.centroids[likeliest, field]
        )


@compiled_helper
def _count_above(values: HostArray, limit: np.float32) -> np.int32:
    """Count the values that exceed `limit`, in 32 bits so that the loop takes eight at a time."""
    count = np.int32(0)
    for index in range(len(values)):
        count = np.int32(count + (values[index] > limit))
    return count
