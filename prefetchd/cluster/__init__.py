"""More CPUs than the node has: batches computed on a Dask cluster. docs/cluster.md says how."""
