"""The table of the `Serving` benchmark."""

from .pages import table

_TITLES = {
    "no filter": "No filter",
    "beside allowed 50%": "No filter, while another thread keeps passing `allowed` with 50%",
    "rerank function": "`rerank` from a function over an array",
    "rerank parquet": "`rerank` from Parquet",
    "replace": "`add` of one row, with `replace=True`",
}


def draw_serving(results, _):
    rows = []
    for call, peers in results.groupby("call", sort=False):
        option, _, share = call.partition(" ")
        title = _TITLES.get(call, f"`{option}`, with {share} of the rows")
        times = {row.peer: f"{1e3 * row.seconds:,.1f}" for row in peers.itertuples()}
        rows.append({"Call": title, "arraypca": "", "turbovec": ""} | times)
    return {"serving": table(rows)}
