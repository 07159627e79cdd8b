"""Every kind of job side by side on one daemon, under faults: `python -m tests.chaos`.

jobs.py has the ranks and datasets.py their data. bucket.py is their storage, and cluster.py their
Dask cluster. node.py runs and watches them all, and features.py sees that each does what it is
there for. faults.py does the harm, and excuses.py says which errors that harm may cause.
benchmarks/soak.py runs the same node for a long time.
"""
