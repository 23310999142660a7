"""Estimate how long the work in a meter would take on an H100.

An estimate is never a GPU time. It serves to compare two versions of a call. On 17 fits it was
0.76 to 1.4 times the time on the card, and half of it on the smallest. It does not see the host's
own work: Python's between launches, or an `eigh` that is small enough to be done there.
"""

from collections import Counter

import numpy as np

# These rates were measured on an H100 80GB, and are for one millisecond.
_FLOPS = {"float16": 650e9, "bfloat16": 650e9, "float32": 50e9, "float64": 52e9}
_OTHER_FLOPS = 400e9
_SPARSE_FLOPS = 2.5e8
_BYTES_MOVED = 2.5e9
_BYTES_SORTED = 5e7
_EIGH_SIZES = [1, 32, 64, 128, 192, 384, 768, 1536, 2048, 4096, 8000]
_EIGH_MILLISECONDS = [0.1, 0.29, 0.81, 1.7, 1.6, 3.5, 8.1, 19, 27.6, 126, 600]

# These were fitted to whole fits. They are the host's work, in milliseconds.
_PER_LAUNCH = 0.03
_PER_DOWNLOADED_MEGABYTE = 1.8


def by_cause(used):
    """Split the estimate for the meter `used` into milliseconds for each cause, largest first."""
    times = Counter(
        launches=_PER_LAUNCH * used.launches,
        downloads=_PER_DOWNLOADED_MEGABYTE * used.downloaded / 1e6,
    )
    for launch in used.log:
        cause, milliseconds = _on_the_card(launch)
        times[cause] += milliseconds
    return dict(times.most_common())


def _on_the_card(launch):
    """Name the kind of work that a launch is, and give its milliseconds."""
    name = launch.name.lower()
    moved = launch.read + launch.written
    if "syevd" in name:
        return "eigh", float(np.interp(launch.shape[-1], _EIGH_SIZES, _EIGH_MILLISECONDS))
    if name.endswith(("geqrf", "orgqr", "gesvd", "potrf", "getrf")):
        return "factorisations", _factorisation(name[1:], *sorted(launch.shape[-2:]))
    if "trsm" in name:
        return "factorisations", 0.03 + 4e-4 * launch.shape[2]
    if launch.kind.startswith("sparse"):
        return "sparse products", launch.flops / _SPARSE_FLOPS
    if launch.flops:
        arithmetic = launch.flops / _FLOPS.get(launch.kind, _OTHER_FLOPS)
        return f"{launch.kind} products", max(arithmetic, moved / _BYTES_MOVED)
    if "sort" in name:
        return "sorts", moved / _BYTES_SORTED
    return "kernels", moved / _BYTES_MOVED


def _factorisation(routine, short, long):
    """Give the milliseconds of a cuSOLVER routine on a matrix with these sides."""
    qr = 0.1 + 4.2e-3 * short + 4.5e-7 * short * long
    times = {"geqrf": qr, "orgqr": qr / 4, "gesvd": qr + 0.07 * short + 9e-5 * short**2}
    return times.get(routine, 0.03 + 9e-4 * short)
