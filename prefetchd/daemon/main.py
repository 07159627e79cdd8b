"""The daemon's process, from its checked settings to its exit status."""

from __future__ import annotations

import logging
import sys

from prefetchd.daemon.logs import LogFormat, start_logging
from prefetchd.daemon.settings import Settings
from prefetchd.system import linux
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.address import EXIT_ALREADY_SERVING

log = logging.getLogger("prefetchd")


def run_daemon(settings: Settings, log_format: LogFormat) -> None:
    """Serve until stopped. Every command imports this module, so the server is imported here."""
    from prefetchd.daemon.clients import AlreadyServing
    from prefetchd.daemon.server import Daemon

    start_logging(log_format)
    try:
        daemon = Daemon(settings)
        linux.trim_heap()
        daemon.run()
    except PrefetchError as error:
        log.error("%s", error)
        sys.exit(EXIT_ALREADY_SERVING if isinstance(error, AlreadyServing) else 1)
    except Exception:
        log.exception("The daemon failed")
        sys.exit(1)
