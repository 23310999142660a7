"""Files of format 4 open whole, for good.

Never make the file in `format_4/` again: it stands for the files that users hold. It is format 2's
`index-text`, with tags for the rows from 26 on.
"""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from test_format_2 import IDS, RESULTS, ROWS

from arraypca import load


def test_an_index_with_tags_answers_and_carries_on():
    index, ids = (
        load(Path(__file__).with_name("format_4") / "index-tags.safetensors"),
        IDS["index-text"],
    )

    def passing(**where):
        return sorted(index.search(ROWS[0], len(ids), where=where)[1][0])

    assert_array_equal(index.ids, ids[5:])
    scores, found = index.search(RESULTS["queries"], 5)
    assert_allclose(scores, RESULTS["index-text scores"], rtol=1e-4)
    assert_array_equal(found, ids[RESULTS["index-text rows"]])
    assert index.tag_types == {"tenant": str, "page": int}
    for first, tenant in ((27, "acme"), (28, ""), (26, "é")):
        assert passing(tenant=tenant) == list(ids[first::3])
    assert passing(page=np.array([25, 26, 325]) * 2**40 - 7) == list(ids[[26, 325]])
    index.add(ROWS[9], ids[9], tags={"tenant": "é", "page": 0}, replace=True)
    assert passing(tenant="é") == [ids[9], *ids[26::3]]
