"""AnnData's .h5ad, whose `obs` gives each cell's bag, and the bags' labels and metadata."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from mil_socp.data.bags import column_names
from mil_socp.io.tables.columns import BAG_NAMES, INSTANCE_LABEL_NAMES, PERSON, listing
from mil_socp.io.tables.files import typed_table
from mil_socp.io.tables.rows import Rows, frame_rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

_SAMPLE_NAMES = {"sample", "sampleid", "samplename", "origident", "slide", "slideid"}


def read_h5ad(source: Source) -> Rows:
    """Read `obs` and one matrix: `X`, or the layer or the entry of `obsm` that `layer` names."""
    h5py, io, utils = (
        import_extra(module, extra="anndata", purpose="Reading .h5ad")
        for module in ("h5py", "anndata.io", "anndata.utils")
    )
    with source.parsing("an .h5ad file"), h5py.File(source.path, "r") as store:
        keys = {name: f"{at}/{name}" for at in ("obsm", "layers") for name in store.get(at, ())}
        keys |= {name: key for name, key in (("X", "X"), ("raw", "raw/X")) if key in store}
        if (key := keys.get(layer := source.layer or "X")) is None:
            raise source.error(f"there is no {layer!r}. `layer=` may be {listing(list(keys))}.")
        stored = store[key] if hasattr(store[key], "shape") else store[key].get("data")
        # Sparse values take eight bytes each, and their indices four more.
        size = 12 if stored != store[key] else max(stored.dtype.itemsize, 4)
        source.check_size(size * math.prod(getattr(stored, "shape", ())))
        X, obs = io.read_elem(store[key]), io.read_elem(store["obs"])
        var = None if key.startswith("obsm") else store["raw/var" if layer == "raw" else "var"]
        genes = column_names(X) if var is None else utils.make_index_unique(io.read_elem(var).index)
    table = typed_table(obs, list(map(str, obs.columns)), source)
    bags = table.locate("bag") or table.named(BAG_NAMES) or table.named(_SAMPLE_NAMES)
    if (bag := table.only(bags, "bag")) is None:
        raise source.error(f"name a cell's bag with `bag=`, among {listing(table.names or ())}.")
    frame = table.whole()
    varies = frame.groupby(frame[bag], observed=True).nunique().gt(1).any()
    roles = table.sheet_roles(bag, set(varies.index[varies]).difference(table.like(PERSON)))
    marks = next(iter(table.named(INSTANCE_LABEL_NAMES)), None)
    roles = replace(roles, axes=table.locate("coordinates"), instance_label=marks)
    rows = frame_rows(frame, table, roles, ".")
    X = X if sparse.issparse(X) else np.asarray(X)
    names = None if genes is None else list(map(str, genes))
    cells = stored_rows(X, rows.ids, None, names, replace(source, coordinates=None))
    return replace(rows, X=cells.X, feature_names=cells.feature_names)
