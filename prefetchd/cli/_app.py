"""Builds the argument parser, and imports only the commands that it needs."""

import functools
import os
import pkgutil
from collections.abc import Callable, Iterable
from importlib import import_module

import typer

from prefetchd.cli._options import with_flags
from prefetchd.cli.serve import serve
from prefetchd_client.errors import PrefetchError

_MODULES = [module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)])]
COMMANDS = [name for name in _MODULES if name != "serve" and not name.startswith("_")]


def _explaining(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it refuses an empty path, and its errors name its own options."""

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


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(serve)
    for name in commands:
        module = import_module(f"prefetchd.cli.{name}")
        command = _explaining(getattr(module, name))
        app.command(context_settings=getattr(module, "PARSING", None))(command)
    return app


def needed_commands(words: list[str]) -> list[str]:
    """Return the one command that these arguments name, or all for help and for a mistake."""
    options = typer.main.get_command(build_app(())).params
    with_value = {flag for o in options if not getattr(o, "is_flag", False) for flag in o.opts}
    rest = iter(words)
    for word in rest:
        if word in with_value:
            next(rest, None)
        elif word == "--help" or not word.startswith("--"):
            return [word] if word in COMMANDS else COMMANDS
    return []
