"""The heavy loops. Most take raw blocks and a standardizer, and standardize as they go.

Every kernel has a portable form in the array API. A shortcut for one library sits behind the same
function, and is tested against that form. Z is a block after it is standardized and weighted.

    kernel        The types: a block, and the two kinds of kernel
    reductions    The kernels of a fit
    rows          The kernels of `transform` and the other calls that give a row for each row
    standardize   Make Z from a block. `summing` also adds up its columns
    sparse_rows   A Z that stays sparse. `sparse_loops` has its compiled products
    signs         Fix the components' signs
    fused         CuPy's shortcuts for a fit. `at_once` and `halves` are those for `transform`
"""
