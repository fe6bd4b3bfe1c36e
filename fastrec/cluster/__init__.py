"""Work on a cluster of dask.distributed, which the extra `dask` installs."""
