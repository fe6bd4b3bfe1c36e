"""Work on a cluster of dask.distributed, which the extra `dask` installs."""

# Each registers the sharded version of something that training asks for.
from fastrec.cluster import grid, operands, outer_layers  # noqa: F401
