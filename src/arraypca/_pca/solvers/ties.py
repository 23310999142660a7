"""Tell whether rounded products can have given a component the wrong sign.

A component's largest loading is made positive, and the first of them if several tie. A symmetry of
the data, as of mirrored images, ties loadings of opposite signs exactly. An error that is larger
than the tie then decides the sign, so such data needs finer products.
"""

import numpy as np

from ..._backend import linalg
from ..._backend.space import HOST, Array, HostArray, Space

SINGLE_TIE, DOUBLE_TIE = 1e-4, 1e-6
"""Loadings whose sizes are this close, relatively, tie for the one that is made positive."""

# Rounded values move a loading by less than this share of the component's largest.
_NEAR_TIE = 2e-2
# Three ties among the first 32 components are no accident, and so show a symmetry.
_WITNESSES = 32
_TIES_OF_A_SYMMETRY = 3
# A vector's imbalance is the length of its sorted entries plus their reverse. One below this, over
# the root of the number of entries, is no accident. A random vector has about 2.
_UNLIKELY_IMBALANCE = 0.3
# An error moves each of two loadings by about its angle, as a share of their size. So it can undo a
# lead of about two angles, and twice that is allowed. More would send more fits to finer products.
_LEAD_IN_ANGLES = 4


def has_tied_signs(components: Array, angles: HostArray) -> bool:
    """Tell whether a symmetry of the data may have left a component's sign to its error.

    That is so if its largest positive and negative loadings are near a tie but not in it, and the
    components show a symmetry. `components` are rows, and `angles` bound how far each is from the
    exact one, in radians.
    """
    space = Space.of(components)
    high, low = (HOST.put(end(components, axis=1)) for end in (space.xp.max, space.xp.min))
    # How far the larger of the two extreme loadings is ahead, as a share of its size.
    leads = np.abs(high + low) / np.maximum(high, -low)
    tied = leads < SINGLE_TIE / 2
    is_near = ~tied & (leads < _NEAR_TIE)
    # The first components are usually exact enough to show the symmetry.
    if np.count_nonzero(tied[:_WITNESSES]) >= _TIES_OF_A_SYMMETRY:
        return bool(is_near.any())
    suspects = np.flatnonzero(is_near & (leads < _LEAD_IN_ANGLES * angles))
    if not len(suspects):
        return False
    return _has_opposite_pairs(space.device.take(components, suspects), angles[suspects])


def _has_opposite_pairs(components: Array, angles: HostArray) -> bool:
    """Tell whether any row of `components` has loadings that all pair up as x and -x.

    That shows a symmetry of the data. The pairs may be off by what the row's error explains, and
    `angles` bound those errors, in radians.
    """
    xp = Space.of(components).xp
    ascending = xp.sort(components, axis=1, stable=False)
    imbalances = np.sqrt(linalg.host_row_squares(ascending + xp.flip(ascending, axis=1)))
    unlikely = _UNLIKELY_IMBALANCE / np.sqrt(components.shape[1])
    return bool((imbalances <= np.minimum(2 * angles, unlikely)).any())
