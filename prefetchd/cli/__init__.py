"""The `prefetchd` command. Each command is a file here, with a function of the file's name.

A command imports what it needs when it runs, since the daemon starts through here too.
"""

import pkgutil
import sys
from importlib import import_module

import typer

from prefetchd.cli.serve import serve
from prefetchd_client.wire.errors import PrefetchError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.callback(invoke_without_command=True)(serve)
for module in pkgutil.iter_modules(__path__):
    if module.name != "serve" and not module.name.startswith("_"):
        own = import_module(f"{__name__}.{module.name}")
        app.command(context_settings=getattr(own, "PARSING", None))(getattr(own, module.name))


def main() -> None:
    try:
        app(prog_name="prefetchd")
    except PrefetchError as error:
        sys.exit(f"prefetchd: {error}")
