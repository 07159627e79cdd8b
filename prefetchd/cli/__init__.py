"""The `prefetchd` command. Each command is a file here, with a function of the file's name.

The daemon and `run` stay in memory for a whole job, so this module imports no argument parser.
"""

import sys

from prefetchd.cli._lean import resume_call
from prefetchd_client.errors import PrefetchError


def main() -> None:
    try:
        if not resume_call():
            from prefetchd.cli._app import build_app, needed_commands

            build_app(needed_commands(sys.argv[1:]))(prog_name="prefetchd")
    except PrefetchError as error:
        sys.exit(f"prefetchd: {error}")
