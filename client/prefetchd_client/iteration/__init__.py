"""One pass over a dataset: the iterator, and the batches that it keeps requested."""
