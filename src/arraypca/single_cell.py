"""PCA of an AnnData, stored where scanpy looks for it. scanpy itself is not needed."""

from typing import Any

import numpy as np

from ._backend import sparse
from ._backend.copying_columns import take_columns
from ._backend.inputs import on_host
from ._backend.space import HostArray
from ._engine.datasets import dataset
from ._engine.datasets.containers import Named, is_anndata, unwrapped
from ._io.chosen_columns import ChosenColumns
from ._io.matrix import FileMatrix
from ._io.readings import listed
from ._pca import arguments
from ._pca.fitted import Fitted
from ._pca.pca import PCA

__all__ = ["pca"]

# These are scanpy's defaults.
_DEFAULT_N_COMPS = 50
_DEFAULT_MASK = "highly_variable"


def pca(
    adata: Any,
    n_comps: int | None = _DEFAULT_N_COMPS,
    *,
    layer: str | None = None,
    mask_var: Any = None,
    key_added: str | None = None,
    device: str | None = None,
) -> None:
    """Fit a PCA to the cells, and fill `obsm`, `varm` and `uns` as `scanpy.pp.pca` does.

    The scores go to `obsm["X_pca"]` in float32, and the loadings to `varm["PCs"]`, with zeros for
    the genes that were left out. `uns["pca"]` gets "variance", "variance_ratio" and "params". All
    of the arrays are NumPy's. If the call fails, `adata` stays as it was.

    Parameters
    ----------
    adata : AnnData
        Its matrix may be dense or sparse, and in memory, on disk, in Dask or on a GPU. The matrix
        is never written to.
    n_comps : int or None, default=50
        How many components to keep. With at most 50 cells or chosen genes, 50 and None both give
        one component fewer than the smaller of those counts.
    layer : str, optional
        The layer to use in place of `X`.
    mask_var : str, array of bool, False or None, default=None
        Which genes to use: the name of a boolean column of `var`, or a boolean for each gene. None
        takes `var["highly_variable"]` if it exists. False takes every gene, as scanpy's None does.
    key_added : str, optional
        One key for `obsm`, `varm` and `uns`, in place of the three above.
    device : str or None, default=None
        Where to compute, as for `PCA`. "cuda" sends host data through a GPU.

    Examples
    --------
    >>> import numpy as np
    >>> from anndata import AnnData
    >>> from arraypca import single_cell
    >>> adata = AnnData(np.log1p(np.random.default_rng(0).poisson(1, (300, 100))))
    >>> single_cell.pca(adata)
    >>> adata.obsm["X_pca"].shape, adata.varm["PCs"].shape
    ((300, 50), (100, 50))
    """
    _check_target(adata, key_added)
    mask_name = _mask_name(adata, mask_var)
    mask = _mask(adata, mask_var, mask_name)
    genes = np.arange(adata.n_vars) if mask is None else np.flatnonzero(mask)
    n_comps = _n_comps(n_comps, adata.n_obs, len(genes))
    cells = Named(_only_genes(_matrix(adata, layer), genes), list(adata.var_names[genes]))

    model = PCA(n_comps, device=device).fit(cells)
    fitted = Fitted.of(model)
    # These are the rows of the fit, so the genes' names, which may repeat, need no check.
    scores = on_host(fitted.results_of(fitted.projection.scores, dataset(cells)))
    scores = scores.astype(np.float32, copy=False)
    loadings = on_host(model.components_).T
    if mask is not None:
        every_gene = np.zeros((adata.n_vars, n_comps))
        every_gene[mask] = loadings
        loadings = every_gene
    params = {
        "zero_center": True,
        "use_highly_variable": mask_name == _DEFAULT_MASK,
        "mask_var": mask if mask_name is None else mask_name,
    }
    if layer is not None:
        params["layer"] = layer
    summary = {
        "params": params,
        "variance": on_host(model.explained_variance_),
        "variance_ratio": on_host(model.explained_variance_ratio_),
    }

    adata.obsm[key_added or "X_pca"] = scores
    adata.varm[key_added or "PCs"] = loadings
    adata.uns[key_added or "pca"] = summary


def _check_target(adata: Any, key_added: Any) -> None:
    """Raise an error unless the results can be stored in `adata`, under the name `key_added`.

    `adata` must be an AnnData, and neither its `raw` nor a view of one that is on disk. `key_added`
    must be a string that is not empty, or None for scanpy's usual names.
    """
    if not is_anndata(adata):
        raise TypeError(
            f"adata is a {type(adata).__name__}, but it must be an AnnData. For a matrix, use "
            "arraypca.PCA."
        )
    if not hasattr(adata, "obsm"):
        raise TypeError("adata is a Raw, which cannot take results. Pass adata.raw.to_adata().")
    if adata.isbacked and adata.is_view:
        raise ValueError(
            "adata is a view of a backed AnnData, which cannot take results. Choose genes with "
            "mask_var, or pass adata.to_memory() or adata.copy(filename='subset.h5ad')."
        )
    if key_added is not None and not (isinstance(key_added, str) and key_added):
        raise ValueError(f"key_added={key_added!r} is not valid: it must be a name, or None.")


def _mask_name(adata: Any, mask_var: Any) -> str | None:
    """Give the name of the column of `adata.var` that chooses the genes, or None if none does.

    A string `mask_var` is that name, and raises ValueError if there is no such column. None gives
    "highly_variable" if that column exists. An array or False gives None.
    """
    if mask_var is None and _DEFAULT_MASK in adata.var.columns:
        return _DEFAULT_MASK
    if not isinstance(mask_var, str):
        return None
    if mask_var not in adata.var.columns:
        raise ValueError(
            f"mask_var={mask_var!r} is not a column of adata.var, which has "
            f"{listed(list(adata.var.columns))}. Add it, or pass a boolean for each gene."
        )
    return mask_var


def _mask(adata: Any, mask_var: Any, mask_name: str | None) -> HostArray | None:
    """Give a new boolean array that is True for each gene to use, or None if all are to be used.

    It is the column `mask_name` of `adata.var`, if that is not None. Otherwise it is the array
    `mask_var`, where None and False mean no mask. Raises ValueError unless there is a boolean for
    each gene, of which at least one is True.
    """
    if mask_name is not None:
        subject = f"adata.var[{mask_name!r}]"
        mask = np.array(adata.var[mask_name])
    elif mask_var is None or mask_var is False:
        return None
    else:
        subject = "mask_var"
        mask = on_host(mask_var).copy()
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(
            f"{subject} has type {mask.dtype} and shape {mask.shape}, but a mask needs True or "
            f"False for each of the {adata.n_vars:,} genes, with none missing. For a list of "
            "genes, pass mask_var=adata.var_names.isin(names). For all, pass mask_var=False."
        )
    if not mask.any():
        raise ValueError(f"{subject} chooses no gene. Choose some, or pass mask_var=False for all.")
    return mask


def _n_comps(n_comps: Any, n_cells: int, n_genes: int) -> int:
    """Give the number of components to fit to `n_cells` by `n_genes`, for the user's `n_comps`.

    None means 50. If the shorter side is at most 50, both None and 50 give one less than that side,
    but at least 1. Any other count that is above the shorter side raises ValueError.
    """
    arguments.check_fit_shape(n_cells, n_genes)
    most = min(n_cells, n_genes)
    wanted = _DEFAULT_N_COMPS if n_comps is None else arguments.count("n_comps", n_comps, least=1)
    if wanted == _DEFAULT_N_COMPS and most <= wanted:
        return max(most - 1, 1)
    if wanted > most:
        raise ValueError(
            f"n_comps={wanted} is too many for {n_cells:,} cells and {n_genes:,} chosen genes. Ask "
            f"for at most {most:,}."
        )
    return wanted


def _matrix(adata: Any, layer: str | None) -> Any:
    """Give the matrix `adata.layers[layer]`, or `adata.X` if `layer` is None.

    One that is on disk comes as a `FileMatrix`. Raises ValueError if there is no such matrix.
    """
    if layer is not None and layer not in adata.layers:
        raise ValueError(
            f"layer={layer!r} is not in adata.layers, which has "
            f"{listed(list(adata.layers))}. Pass one of them, or None for adata.X."
        )
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError("adata has no X. Pass the name of one of its layers, as layer='counts'.")
    return unwrapped(matrix)[0]


def _only_genes(matrix: Any, genes: HostArray) -> Any:
    """Give the columns of a cells-by-genes `matrix` that have the ascending numbers `genes`.

    Files stay on disk, as a `FileMatrix`. A sparse matrix is given in CSR form, so that the fit and
    the projection need not each convert it. If `genes` has every column, none is copied out.
    """
    if len(genes) < matrix.shape[1]:
        if isinstance(matrix, FileMatrix):
            return FileMatrix([ChosenColumns(matrix, genes)])
        matrix = take_columns(matrix, genes)
    return sparse.as_csr(matrix) if sparse.is_sparse(matrix) else matrix
