"""The daemon's log: one line a record on standard error, whatever a user's file is called."""

from __future__ import annotations

import json
import logging
from datetime import datetime, timezone
from enum import Enum

from prefetchd_client.text import one_line, printable


class LogFormat(str, Enum):
    TEXT = "text"
    JSON = "json"

    def __str__(self) -> str:
        return self.value


def start_logging(format: LogFormat) -> None:
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s prefetchd: %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json() if format is LogFormat.JSON else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        entry = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = printable(self.formatException(record.exc_info))
        return json.dumps(entry)
