"""Shows that the jobs use what they are there to test, from the reports that `run` sums up."""

import contextlib
import os
import socket

from prefetchd.integrations.reporting import MAX_REPORT_BYTES, decode_report
from prefetchd_client.protocol.figures import RUN_VARIABLE

FEATURES = {
    "lanes that share workers": lambda report: report.name == "Photos" and not report.pinned,
    "lanes that keep state": lambda report: report.name == "Mixing" and report.pinned,
    "accelerated calls": lambda report: any(key.startswith("fast|") for key in report.counts),
    "images from the cache": lambda report: report.counts.get("images|cached"),
    "batches from Dask": lambda report: any(f.totals.remote_batches for f in report.figures),
}


class FeatureWatch:
    """Stands where `prefetchd run` does, and keeps the features that no report has shown yet."""

    def __init__(self):
        self.unseen = set(FEATURES)
        name = f"prefetchd-chaos-{os.urandom(8).hex()}"
        self.variables = {RUN_VARIABLE: name}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{name}")

    def read_reports(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                report = decode_report(self._socket.recv(MAX_REPORT_BYTES))
                if report.batches:
                    self.unseen -= {name for name in self.unseen if FEATURES[name](report)}
