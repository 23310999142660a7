"""Which matrix a file means: the only reasonable reading, or an error with the key of each."""

import ast
import base64
import json
import re
import uuid

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud
from safetensors.numpy import save_file

from arraypca import PCA, load, open_matrix

h5py = pytest.importorskip("h5py")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

X = cloud(120, 20)
N = np.arange(len(X))
RUN = {f"e{j}": column for j, column in enumerate(X.T)}
TABLE = dict(zip(["age", "wind", "rain"], X.T, strict=False))
LABELS = {"label": N % 7, "n_tokens": N * 7 % 31}


@pytest.fixture
def parquet(tmp_path):
    def write(columns, name="a.parquet"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return path

    return write


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        yield file


def opened(file, **options):
    path = file.filename
    file.flush()
    return open_matrix(path, **options)


def offered(path):
    """The keys that the refusal of `path` offers."""
    with pytest.raises(ValueError, match="several") as caught:
        open_matrix(path)
    return list(map(ast.literal_eval, re.findall(r"key=('[^']*'|\[[^]]*\])", str(caught.value))))


def spark(dense=True):
    lists = [("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
    kind = pa.struct([("type", pa.int8()), ("size", pa.int32()), *lists])
    flags = np.broadcast_to(dense, len(X))
    return pa.array([{"type": int(d), "values": v} for d, v in zip(flags, X, strict=True)], kind)


CLEAR = {
    "list": lambda: list(X),
    "spark": spark,
    "batch axis": lambda: X[:, None].tolist(),
    "trailing axis": lambda: X[:, :, None].tolist(),
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(120, 1, 20)),
}
UNREADABLE = {
    "bytes": lambda: [row.tobytes() for row in X],
    "fixed bytes": lambda: pa.array([row.tobytes() for row in X], pa.binary(160)),
    "base64": lambda: [base64.b64encode(row.tobytes()).decode() for row in X],
    "json": lambda: [json.dumps(row) for row in X.tolist()],
    "printed": lambda: [str(row) for row in X],
    "spaced": lambda: [" ".join(map(str, row)) for row in X],
    "json object": lambda: [json.dumps({"embedding": row}) for row in X.tolist()],
    "late json": lambda: [None] * 50 + [json.dumps(row) for row in X[50:].tolist()],
    "torch": lambda: [f"tensor({row}, device='cuda:0')" for row in X.round(4).tolist()],
    "libsvm": lambda: [" ".join(f"{j}:{v}" for j, v in enumerate(row)) for row in X],
    "hex": lambda: ["\\x" + row.tobytes().hex() for row in X],
    "list of text": lambda: X.astype(str).tolist(),
    "struct of a list": lambda: [{"values": row} for row in X.tolist()],
    "struct of numbers": lambda: [dict(zip(RUN, row, strict=True)) for row in X.tolist()],
    "map": lambda: pa.array([list(enumerate(r)) for r in X], pa.map_(pa.int32(), pa.float64())),
    "tokens": lambda: X.reshape(120, 4, 5).tolist(),
    "3D tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(120, 4, 5)),
    "sparse spark": lambda: spark(dense=False),
}


@pytest.mark.parametrize("form", CLEAR)
def test_vectors_with_one_meaning_are_read_beside_their_labels(parquet, form):
    beside = {
        "doc_id": N // 3,
        "text": [f"{i} apples, 2.5 pears" for i in N],
        "day": N.astype("datetime64[D]"),
        "tags": [["a", "b"]] * 120,
        "image": [{"bytes": b"x" * (1000 + i), "path": "a.png"} for i in N],
        "sha256": [bytes([i]) * 32 for i in N],
        "meta": [{"year": 2000, "page": i, "start": 0, "end": 9} for i in N],
        "box": [f"1,2,3,{i}" for i in N],
        "input_ids": [[1, 2, 3]] * 120,
        "score": X[:, 0],
    }
    rows = open_matrix(parquet(beside | LABELS | {"v": CLEAR[form]()}))
    assert_array_equal(rows[:], X)
    assert (rows.key, rows.left_out) == ("v", [*beside, *LABELS])
    assert repr(rows).startswith("<120 x 20 float64 'v' in 1 file(s), leaving out 'doc_id', 'text'")


@pytest.mark.parametrize("form", UNREADABLE)
@pytest.mark.parametrize("beside", [{}, LABELS, TABLE, RUN, {"box": list(X[:, :4])}], ids=len)
def test_nothing_is_taken_in_the_place_of_unreadable_vectors(parquet, form, beside):
    path = parquet(beside | {"v": UNREADABLE[form]()})
    for key in (None, "v"):
        with pytest.raises(ValueError, match=r"'v' (\(which )?holds"):
            open_matrix(path, key=key)


def test_blobs_and_numbers_as_text_may_be_the_data(parquet):
    for column in (
        [b"x" * (i + 1) for i in N],
        X[:, 0].astype(str),
        [None] * 119 + [b"x"],
        [row[:4].tobytes().hex() for row in X],
    ):
        assert offered(parquet(TABLE | {"v": column})) == ["v", list(TABLE)]


@pytest.mark.parametrize(
    "text",
    [
        lambda i: f"{i:05}",
        lambda i: str(uuid.UUID(int=int(i) ** 18)),
        lambda i: f"images/train/category_a/img_{i:08}",
        lambda i: f"2020-01-01 12:{i % 60:02}:00",
        lambda i: f"In 2020, 2021 and 2022 we sold {i}, 14 and 15 of them.",
        lambda i: "1.2",
    ],
)
def test_ordinary_text_is_not_a_reading(parquet, text):
    assert open_matrix(parquet(TABLE | {"note": list(map(text, N))})).names == list(TABLE)


def test_vectors_as_text_in_hdf5(hdf5):
    hdf5["umap"], hdf5["titles"] = X[:, :2], [f"title {i}" for i in N]
    assert opened(hdf5).key == "umap"
    hdf5["v"] = [json.dumps(row) for row in X.tolist()]
    hdf5.flush()
    assert offered(hdf5.filename) == ["umap", "v"]


def test_wavelengths_are_a_run(parquet):
    path = parquet({f"{400 + 2.37 * j:.2f}": column for j, column in enumerate(X.T)} | LABELS)
    assert_array_equal(open_matrix(path, key=offered(path)[0])[:], X)


def test_empty_shards_and_empty_vectors(parquet, tmp_path):
    parquet({"v": list(X)}), parquet({"v": []}, "b.parquet"), parquet({}, "c.parquet")
    assert_array_equal(open_matrix(tmp_path)[:], X)
    with pytest.raises(ValueError, match="'v' has an empty vector in its first row"):
        open_matrix(parquet({"v": [X[0, :0], *X]}))


def test_tensors_of_other_names_are_not_one_matrix(tmp_path):
    for name in ("batch_1", "batch_10"):
        save_file({name: X}, tmp_path / f"{name}.safetensors")
    assert open_matrix(tmp_path).shape == (240, 20)
    save_file({"text": X}, tmp_path / "text.safetensors")
    with pytest.raises(ValueError, match=r"rows in 'text', but .* in 'batch_1'"):
        open_matrix(tmp_path)


def test_marks_of_missing_values_that_no_cell_has(hdf5):
    stored = (np.arange(2400) % 256).astype("u1").reshape(120, 20)
    hdf5["t"] = stored
    marks = {"_FillValue": np.nan, "missing_value": -9999, "valid_range": [0.0, 2.6]}
    hdf5["t"].attrs.update(marks, scale_factor=0.01)
    assert_allclose(opened(hdf5)[:], stored / 100)


def test_a_late_sparse_spark_vector_is_located(parquet):
    with pytest.raises(ValueError, match="row 77 has a sparse Spark vector in 'v'"):
        open_matrix(parquet({"v": spark(dense=N != 77)}))[:]


@pytest.mark.parametrize("n_odd", [1, 60])
def test_a_batch_axis_that_grows_where_a_row_group_starts_is_located(tmp_path, n_odd):
    cells = X[:, None].tolist()
    cells[60 : 60 + n_odd] = X[:n_odd].reshape(-1, 2, 10).tolist()
    pq.write_table(pa.table({"v": cells}), path := tmp_path / "a.parquet", row_group_size=60)
    with pytest.raises(ValueError, match=r"row 60 has 2 lists in 'v', but .* vector of 20 values"):
        open_matrix(path)[:]


def test_a_batch_axis_that_grows_is_located(parquet):
    with pytest.raises(ValueError, match="row 119 has 2 values in 'v', but the first has 1"):
        open_matrix(parquet({"v": [*X[1:, None].tolist(), X[0].reshape(2, 10).tolist()]}))[:]


@pytest.mark.parametrize(
    "name", ["uv_index", "Body Mass Index", "heat_idx", "IDS", "id", "grid_id"]
)
def test_a_measurement_is_never_dropped_for_its_name(parquet, name):
    assert open_matrix(parquet(TABLE | {name: X[:, 5]})).names == [*TABLE, name]


@pytest.mark.parametrize("values", [N % 11, (N % 11).astype(float), N * 7 % 31])
def test_an_index_of_whole_numbers_that_repeat_is_a_measurement(parquet, values):
    assert open_matrix(parquet(TABLE | {"uv_index": values})).names == [*TABLE, "uv_index"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", N * 1.0),
        ("userId", N // 5),
        ("Unnamed: 0", N % 60),
        ("index", N * 3),
        ("row_index", N[::-1] + 500),
        ("Subject", N + 1),
    ],
)
def test_an_id_is_told_by_its_name_and_its_values(parquet, name, values):
    rows = open_matrix(parquet({name: values} | TABLE))
    assert (rows.names, rows.left_out) == (list(TABLE), [name])


@pytest.mark.parametrize(
    ("name", "values"), [("rank", N + 1), ("price_index", N**2), ("idx", N % 9)]
)
def test_a_column_that_may_be_an_id_gives_two_readings(parquet, name, values):
    assert offered(parquet(TABLE | {name: values})) == [list(TABLE), [*TABLE, name]]


def test_a_tiny_shard_is_read_as_the_large_ones_are(parquet, tmp_path):
    table = pa.table(TABLE | {"uv_index": N % 11})
    parquet(table[:1], "0.parquet"), parquet(table[1:], "1.parquet")
    assert_array_equal(open_matrix(tmp_path)[:][:, 3], N % 11)


def test_a_run_of_columns_beside_other_numbers_gives_two_readings(parquet):
    path = parquet({"id": N} | RUN | LABELS)
    alone, together = offered(path)
    assert (alone, together) == (["e0..e19"], ["e0..e19", *LABELS])
    assert_array_equal(open_matrix(path, key=alone)[:], X)
    assert_array_equal(open_matrix(path, key="e2..e11")[:], X[:, 2:12])
    assert open_matrix(path, key=together).shape == (120, 22)
    assert open_matrix(parquet({"id": N} | RUN)).names == list(RUN)


def test_short_vectors_beside_a_table_give_two_readings(parquet):
    assert offered(parquet(RUN | {"box": list(X[:, :4])})) == ["box", ["e0..e19"]]
    assert offered(parquet(TABLE | {"place": list(X[:, :2])})) == ["place", list(TABLE)]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("day", "'day' holds date32"),
        (["age", "text"], "'text' holds string"),
        (["age", "v"], "'v' holds vectors, so it must be the key on its own"),
        ([], "the key is empty"),
    ],
)
def test_a_key_that_exists_but_cannot_be_read(parquet, key, message):
    others = {"day": N.astype("datetime64[D]"), "text": ["a"] * 120, "v": list(X)}
    with pytest.raises(ValueError, match=message):
        open_matrix(parquet(TABLE | others), key=key)


def write_arrays(path, arrays):
    if path.suffix == ".safetensors":
        return save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, path)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return None


@pytest.mark.parametrize("name", ["a.safetensors", "a.h5"])
@pytest.mark.parametrize(
    "rivals",
    [
        {"hidden": X.reshape(30, 4, 20)},
        {"flat": X.ravel()},
        {"X/indptr": N[:3], "X/indices": N[:2], "X/data": X[0, :2]},
        {"face_id": X},
    ],
    ids=lambda rivals: next(iter(rivals)),
)
def test_arrays_that_could_be_the_data_are_readings(tmp_path, name, rivals):
    write_arrays(tmp_path / name, rivals | {"mask": np.ones((30, 4), "i8")})
    assert set(offered(tmp_path / name)) == {next(iter(rivals)), "mask"}


@pytest.mark.parametrize("name", ["a.safetensors", "a.h5", "a.npy"])
@pytest.mark.parametrize("shape", [(120, 1, 20), (1, 120, 20), (120, 20, 1, 1)])
def test_a_batch_axis_of_length_one(tmp_path, name, shape):
    if name == "a.npy":
        np.save(tmp_path / name, np.asfortranarray(X.reshape(shape)))
    else:
        write_arrays(tmp_path / name, {"a": N, "v": X.reshape(shape), "z": N.astype("i1")})
    assert_array_equal(open_matrix(tmp_path / name)[30:90], X[30:90])


@pytest.mark.parametrize("chunks", [None, (7, 9)])
def test_matlab_stores_its_axes_in_reverse(hdf5, chunks):
    hdf5.create_dataset("X", data=X.T, chunks=chunks).attrs["MATLAB_class"] = np.bytes_("double")
    hdf5.create_dataset("name", data=np.ones((5, 1), "u2")).attrs["MATLAB_class"] = "char"
    assert_array_equal(opened(hdf5)[11:], X[11:])


@pytest.mark.parametrize("unsigned", [False, True])
def test_packed_integers_are_unpacked(hdf5, unsigned):
    stored = np.rint((X + 10) * (3000 if unsigned else 1000)).astype("u2")
    hdf5["t"] = stored.view("i2")
    hdf5["t"].attrs.update(scale_factor=[1e-3], add_offset=-10.0, _Unsigned=str(unsigned).lower())
    assert_allclose(opened(hdf5)[:], stored * 1e-3 - 10)


@pytest.mark.parametrize("mark", ["_FillValue", "missing_value", "valid_min", "valid_range", None])
def test_a_cell_that_is_marked_as_missing_is_located(hdf5, mark):
    dataset = hdf5.create_dataset("t", data=X, fillvalue=None if mark else -9999)
    if mark:
        dataset.attrs[mark] = {"valid_min": -50, "valid_range": [-50, 50]}.get(mark, -9999)
    assert_array_equal(opened(hdf5)[:], X)
    dataset[77, 4] = -9999
    with pytest.raises(ValueError, match=r"row 77 has -9999.0 in column 4, .* missing"):
        PCA(2).fit(opened(hdf5))


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_the_lowest_integer_as_a_fill_value_marks_a_missing_cell(hdf5, dtype):
    lowest = np.iinfo(dtype).min
    hdf5.create_dataset("t", data=np.array([[1, 2], [3, lowest]], dtype), fillvalue=lowest)
    with pytest.raises(ValueError, match=f"row 1 has {lowest} in column 1, .* missing"):
        opened(hdf5)[:]


def virtual(file):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "x", X.shape)
    file.create_virtual_dataset("v", layout)


def unknown_filter(file):
    options = {"chunks": X.shape, "compression": 32123, "allow_unknown_filter": True}
    file.create_dataset("v", X.shape, X.dtype, **options).id.write_direct_chunk((0, 0), b"x")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: file.update(v=h5py.ExternalLink("other.h5", "/x")), "link .* 'other.h5'"),
        (lambda file: file.update(v=h5py.SoftLink("/gone")), "link to '/gone', which does not"),
        (virtual, "virtual dataset.*other.h5"),
        (unknown_filter, "filter 32123.*hdf5plugin"),
        (lambda file: file.update(v=np.zeros(120, [("id", "i4"), ("e", "f4", 20)])), "structured"),
        (lambda file: file.create_dataset("v", (9,), h5py.vlen_dtype("f4")), "varying length"),
        (lambda file: file.update(v=X * 1j), "complex128"),
    ],
)
@pytest.mark.parametrize("key", [None, "v"])
def test_an_unreadable_dataset_is_named_with_the_cause(hdf5, write, message, key):
    hdf5["coordinates"] = X[:, :2]
    write(hdf5)
    with pytest.raises(ValueError, match=f"'v'.*{message}"):
        opened(hdf5, key=key)


def test_a_link_within_the_file_is_followed(hdf5):
    hdf5["deep/x"], hdf5["soft"] = X, h5py.SoftLink("/deep/x")
    hdf5["hard"] = hdf5["deep/x"]
    for key in (None, "soft", "/hard"):
        assert_array_equal(opened(hdf5, key=key)[:], X)
    with pytest.raises(ValueError, match="'deep' is a group"):
        opened(hdf5, key="deep")


def test_8_bit_floats_are_named_and_do_not_hide_their_neighbours(tmp_path):
    header = {
        "a": {"dtype": "F64", "shape": X.shape, "data_offsets": [0, X.nbytes]},
        "b": {"dtype": "F8_E4M3", "shape": [3, 3], "data_offsets": [X.nbytes, X.nbytes + 9]},
    }
    text, path = json.dumps(header).encode(), tmp_path / "a.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + X.tobytes() + bytes(9))
    assert_array_equal(open_matrix(path, key="a")[:], X)
    with pytest.raises(ValueError, match=r"'b' holds 8-bit floats \(F8_E4M3\)"):
        open_matrix(path, key="b")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([X.astype(ml_dtypes.bfloat16)], "bfloat16"),
        ([np.zeros(9, [("id", "i4"), ("e", "f4", 20)])], "structured array.*'id', 'e'"),
        (np.split(X, 4), "after its first array"),
    ],
)
def test_an_npy_that_is_not_one_matrix(tmp_path, arrays, message):
    with (tmp_path / "a.npy").open("wb") as file:
        for array in arrays:
            np.save(file, array)
    with pytest.raises(ValueError, match=message):
        open_matrix(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", [".npy", ".safetensors", ".parquet", ".h5", ".fvecs"])
def test_a_git_lfs_pointer(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text("version https://git-lfs.github.com/spec/v1\noid")
    for read in (open_matrix, load):
        with pytest.raises(ValueError, match=r"a\.\w+': it is a Git LFS pointer"):
            read(path)


def test_work_folders_are_left_out_unless_they_are_named(parquet, tmp_path):
    for folder in ("day=1", "_temporary/0", ".staging"):
        parquet({"v": list(X)}, f"_run/{folder}/a.parquet")
    assert open_matrix(tmp_path / "_run" / "**" / "**" / "*.parquet").shape == X.shape
    assert open_matrix(tmp_path / "_run" / "_temporary" / "*" / "*.parquet").shape == X.shape
    assert open_matrix(tmp_path / "_run" / "day=1").shape == X.shape


@pytest.mark.parametrize(
    ("other", "pattern", "message"),
    [
        ("more/b.parquet", "", "data in a subfolder, 'more'"),
        ("b.parquet/part-0.parquet", "*.parquet", r"matches the folder .*b\.parquet"),
        ("vectors.pt", "", r"also holds 'vectors\.pt'"),
        ("b.parquet.gz", "", r"also holds 'b\.parquet\.gz'"),
        ("000001_0", "", "also holds '000001_0'"),
        ("_delta_log/0.json", "", "Delta table"),
    ],
)
def test_a_folder_is_not_read_in_part(parquet, tmp_path, other, pattern, message):
    parquet({"v": list(X)}), parquet({"v": list(X)}, other)
    with pytest.raises(ValueError, match=message):
        open_matrix(tmp_path / pattern)


def test_a_pickle_among_text_files_is_answered_with_a_glob(tmp_path):
    (tmp_path / "model.pkl").touch()
    with pytest.raises(ValueError, match="it is a pickle"):
        open_matrix(tmp_path)
    np.savetxt(tmp_path / "a.csv", X, delimiter=",")
    with pytest.raises(ValueError, match=r"also holds 'model\.pkl'.*\*\.csv"):
        open_matrix(tmp_path)


@pytest.mark.usefixtures("symlinks")
def test_notes_beside_shards_are_named_and_a_broken_link_is_an_error(parquet, tmp_path):
    parquet({"v": list(X)})
    (tmp_path / "README.md").touch()
    assert open_matrix(tmp_path).left_out == ["README.md"]
    (tmp_path / "b.parquet").symlink_to("gone")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        open_matrix(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["x1", "x2", "x3", "x4", "y"],
        [f"{trait}{item}" for trait in "ACENO" for item in range(1, 5)],
        [*(f"CD{n}" for n in (2, 3, 4, 5, 7, 8, 14, 19, 20, 27, 28, 33, 38, 44, 56, 247)), "TP53"],
    ],
    ids=len,
)
def test_numbered_names_in_an_ordinary_table_are_no_reading(parquet, names):
    assert open_matrix(parquet(dict(zip(names, X.T, strict=False)))).names == names


def test_a_range_is_the_adjacent_columns(parquet):
    names = ["100m", "jump", "400m", "Area..km2.", "1500m", "points"]
    path = parquet(dict(zip(names, X.T, strict=False)))
    assert open_matrix(path, key="100m..1500m").names == names[:5]
    assert open_matrix(path, key="Area..km2...points").names == names[3:]
    assert open_matrix(path, exclude="jump..1500m").names == ["100m", "points"]
    assert open_matrix(path, key="100m..400m", exclude="jump").names == ["100m", "400m"]


@pytest.mark.parametrize(("first", "last"), [(0, 19), (0, 9), (2, 11)])
def test_a_range_over_a_run_that_is_out_of_order(parquet, first, last):
    path = parquet(dict(sorted(RUN.items())) | LABELS)
    with pytest.raises(ValueError, match=re.escape(f"key='e{{{first}..{last}}}'")):
        open_matrix(path, key=f"e{first}..e{last}")
    meant = sorted(f"e{number}" for number in range(first, last + 1))
    assert open_matrix(path, key=f"e{{{first}..{last}}}").names == meant
    assert open_matrix(path, key=offered(path)[0]).names == sorted(RUN)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("key", [["e2", "e2"], ["e0..e3", "e2"], ["e0..e2", "e{2..5}"]], ids=str)
def test_a_key_whose_parts_overlap_is_refused(parquet, key, suffix):
    path = parquet(RUN)
    np.savetxt(path.with_suffix(".csv"), X, delimiter=",", header=",".join(RUN), comments="")
    with pytest.raises(ValueError, match="the key has 'e2' more than once"):
        open_matrix(path.with_suffix(suffix), key=key)


@pytest.mark.parametrize("option", ["key", "exclude"])
def test_a_backward_range_is_corrected_in_the_option_that_has_it(parquet, option):
    with pytest.raises(ValueError, match=rf"'e0' stands before 'e5'.* {option}='e\{{0\.\.5\}}'"):
        open_matrix(parquet(RUN), **{option: "e5..e0"})


def test_exclude(parquet, tmp_path):
    rows = open_matrix(path := parquet(TABLE | {"place": list(X[:, :2])}), exclude="place")
    assert (rows.names, rows.left_out) == (list(TABLE), ["place"])
    with pytest.raises(ValueError, match="it has no 'plaec'"):
        open_matrix(path, exclude="plaec")
    with pytest.raises(ValueError, match=r"no row of names\. Leave out header=0"):
        open_matrix(path, header=0)
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(ValueError, match="no 'place' to exclude"):
        open_matrix(tmp_path / "a.npy", exclude="place")


def test_a_model_reorders_files_of_which_only_one_has_an_excluded_column(parquet):
    paths = [parquet(TABLE | {"junk": X[:, 5]}), parquet(TABLE, "b.parquet")]
    model = PCA(2).fit(open_matrix(paths[1], key=list(TABLE)[::-1]))
    scores = model.transform(open_matrix(paths, exclude="junk"))
    assert_allclose(scores, np.vstack([model.transform(open_matrix(paths[1]))] * 2))


def test_tables_after_an_array_are_read_in_one_order(parquet, tmp_path):
    np.save(array := tmp_path / "a.npy", np.tile(X[:, :3], (9, 1)))
    paths = [array, parquet(TABLE), parquet(dict(reversed(TABLE.items())), "b.parquet")]
    assert_array_equal(open_matrix(paths)[:], np.tile(X[:, :3], (11, 1)))


def test_a_model_cannot_reorder_an_array_after_a_table(parquet, tmp_path):
    np.save(array := tmp_path / "a.npy", X[:, :3])
    model = PCA(2).fit(open_matrix(path := parquet(TABLE), key=list(TABLE)[::-1]))
    with pytest.raises(ValueError, match=r"a\.npy' have no names"):
        model.transform(open_matrix([path, array]))


def test_an_empty_file_keeps_its_place_in_the_paths(parquet):
    empty = parquet({name: column[:0] for name, column in TABLE.items()})
    for paths in ([empty], [empty, parquet(TABLE, "b.parquet")]):
        rows = open_matrix(paths)
        assert rows.with_holes().paths == rows.with_columns(["rain", "age"]).paths == paths


def test_a_long_integer_far_down_beside_floats(parquet):
    path = parquet({"t": [*range(5, 900), 2**60 + 1], "x": np.full(896, 0.5)})
    with pytest.raises(ValueError, match=r"'t' has whole numbers above 2\*\*53"):
        open_matrix(path)[:]
