"""The `prefetchd` command. Each command is a file here, with a function of the file's name.

A command imports what it needs when it runs, since the daemon starts through here too.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module

import typer

from prefetchd.cli._options import with_flags
from prefetchd.cli.serve import serve
from prefetchd_client.errors import PrefetchError


def _explaining(command: Callable[..., None]) -> Callable[..., None]:
    """Refuses an empty path for every command, and has its errors name its own options."""

    @functools.wraps(command)
    def explained(**options: object) -> None:
        for name in ("path", "images", "label_maps"):
            if options.get(name) == "":  # As an unset shell variable gives.
                raise typer.BadParameter(f"{name} is empty.")
        try:
            command(**options)
        except PrefetchError as error:
            error.args = (with_flags(str(error), options),)
            raise

    return explained


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.callback(invoke_without_command=True)(serve)
for module in pkgutil.iter_modules(__path__):
    if module.name != "serve" and not module.name.startswith("_"):
        own = import_module(f"{__name__}.{module.name}")
        command = _explaining(getattr(own, module.name))
        app.command(context_settings=getattr(own, "PARSING", None))(command)


def main() -> None:
    try:
        app(prog_name="prefetchd")
    except PrefetchError as error:
        sys.exit(f"prefetchd: {error}")
