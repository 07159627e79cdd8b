"""`prefetchd bench -- COMMAND`: a job's own loaders, with and without prefetchd.

The command runs three times. The first run fills the page cache, and settles how many batches are
read. The last shows whether the job gives the same batches twice, and is DataLoader's fair turn.
"""
