"""Every kind of job side by side on one daemon, under faults: `python -m tests.chaos`.

jobs.py has the ranks, bucket.py their storage, node.py runs and watches them, and faults.py does
the harm. benchmarks/soak.py runs the same node for a long time.
"""
