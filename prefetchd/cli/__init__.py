"""The `prefetchd` command. Each command is a file here, with a function of the file's name.

The daemon and `run` stay in memory for a whole job, so only the command that is named is imported.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable, Iterable
from importlib import import_module

import typer

from prefetchd.cli._lean import resume_call
from prefetchd.cli._options import with_flags
from prefetchd.cli.serve import serve
from prefetchd_client.errors import PrefetchError

COMMANDS = [
    m.name for m in pkgutil.iter_modules(__path__) if m.name != "serve" and m.name[0] != "_"
]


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


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(serve)
    for name in commands:
        module = import_module(f"{__name__}.{name}")
        command = _explaining(getattr(module, name))
        app.command(context_settings=getattr(module, "PARSING", None))(command)
    return app


def _needed_commands(words: list[str]) -> list[str]:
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


def main() -> None:
    try:
        if not resume_call():
            build_app(_needed_commands(sys.argv[1:]))(prog_name="prefetchd")
    except PrefetchError as error:
        sys.exit(f"prefetchd: {error}")


def __getattr__(name: str) -> typer.Typer:
    """Make `app`, which has every command, when it is first asked for."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return build_app()
