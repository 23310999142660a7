"""Give components their signs and the type of the results, on the device where they are."""

from pathlib import Path

from ..._backend import linalg
from ..._backend.cuda import cuda_kernels
from ..._backend.space import Array, Space

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 512  # that share one component. `signs.cu` halves them, so it must be a power of two


def signed_and_rounded(components: Array, tie: float, double: bool) -> tuple[Array, Array | None]:
    """Flip each row of float64 `components` so that its largest entry is positive, and round it.

    Entries whose absolute value is at least `1 - tie` times the largest count as tied, and the
    first of them decides. If `double`, return the float64 rows and None. Otherwise return the rows
    in float32, and the exact rows less those, also in float32. The results stay on the device. They
    are C-ordered, as a file keeps them, since a BLAS rounds a product differently in the other
    order.
    """
    space = Space.of(components)
    results = space if double else space.float32
    if cuda_kernels.is_cupy(components) and components.size:
        return _in_one_launch(components, tie, results)
    exact = linalg.contiguous(components * _signs(components, tie, space))
    if double:
        return exact, None
    rounded = results.put(exact)
    return rounded, results.put(exact - space.put(rounded))


def _signs(components: Array, tie: float, space: Space) -> Array:
    """Give the sign of each row's largest entry by absolute value, as a column of 1 and -1.

    Entries of at least `1 - tie` times the largest size count as tied, and the first of them
    decides. A row of zeros gives 0.
    """
    xp = space.xp
    sizes = abs(components)
    if space.is_numpy:  # on a small matrix, NumPy's methods take half the time of its functions
        leaders = (sizes >= (1 - tie) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    else:
        ties = sizes >= (1 - tie) * xp.max(sizes, axis=1, keepdims=True)
        leaders = xp.argmax(space.cast(ties, "int8"), axis=1)
    rows = xp.arange(components.shape[0], device=space.device.place)
    return xp.sign(components[rows, leaders])[:, None]


def _in_one_launch(components: Array, tie: float, results: Space) -> tuple[Array, Array | None]:
    """Flip each float64 CuPy component so that its largest entry is positive, and round it.

    Of the entries of at least `1 - tie` times the largest size, the first decides. Return the
    C-ordered rows in the precision of `results`, and the exact rows less those, or None for float64
    results. It takes one launch of `signs.cu`.
    """
    count, width = components.shape
    rounded = results.empty(count, width)
    rounded_off = None if results.double else results.empty(count, width)
    kernel = cuda_kernels.from_file(
        _SOURCE, Result=cuda_kernels.c_type(results.host_dtype), THREADS=_THREADS
    )
    arguments = components, width, *cuda_kernels.steps(components), tie, rounded, rounded_off
    kernel((count,), (_THREADS,), arguments)
    return rounded, rounded_off
