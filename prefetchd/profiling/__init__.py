"""Finds out why ranks wait, and says so.

In each worker, always:      meter, growth
In a worker, when profiled:  probe, which drives stacks (with steps), allocations and files
In `run` and `profile`:      recording and trace collect; report, advice and job explain;
                             phrases and wording put that into words

The daemon's part is `daemon/accounts.py`, which asks schedule what each batch is to probe.
"""
