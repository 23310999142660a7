"""The solvers, and the choice among them.

| Modules | Their job |
|---|---|
| `choice`, `costs`, `plans` | List the plans, rank them by predicted time, and run them in turn |
| `spectrum` | The `Request` that a solver takes, and the `Spectrum` that it gives |
| `centred`, `survey`, `streams` | The data as a solver sees it |
| `rungs`, `rounding`, `ties` | Multiply out a scatter, and say what its rounding may have done |
| `eigh` | The solvers "covariance_eigh" and "gram_eigh" |
| `full` | The solver "full" |
| `krylov` | The solver "randomized" by block Lanczos: when to restart and when to stop |
| `lanczos`, `long_rows` | The basis that `krylov` grows, and the products with it |
| `leading`, `bulk` | Subspace iteration, and an estimate of the eigenvalues that it leaves out |
| `subspace_on_rows` | That iteration on the rows themselves, which a GPU tries before `krylov` |
| `operators` | The products with the rows, for `krylov` and `subspace_on_rows` |
| `range_finder` | A fixed number of power iterations. `PCA` calls it directly, with no plan |

Throughout, the data has n rows and p columns, and k components are wanted. Sets of vectors are
rows. The vectors that an iteration multiplies together are its block, and their number is its
width. An eigenpair is an eigenvalue with its eigenvector v, and its residual is the length of
`A @ v - value * v`. Ritz pairs are the best approximations to eigenpairs within a given basis.

A basis is any set of orthonormal rows. The eigenvectors of the covariance have length p, and are
the components. Those of the Gram matrix have length n, and stand in `Spectrum.components` until
`eigh.with_components` turns them into components.
"""
