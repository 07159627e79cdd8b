"""What opens a URL: a provider's variables, or a signed query. Neither may reach a message."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

WEB = ("http", "https")
WHOSE = "_PREFETCHD_CREDENTIALS_OF"
"""Set in a template, to "rank" or "daemon" for each provider."""


class Provider(NamedTuple):
    """A cloud: how its variables' names start, and the words in those that hold credentials."""

    prefix: str
    identities: tuple[str, ...]

    def variables(self, among: Mapping[str, str]) -> dict[str, str]:
        return {name: among[name] for name in among if name.startswith(self.prefix) and among[name]}

    def credentials(self, among: Mapping[str, str]) -> list[str]:
        names = self.variables(among)
        return sorted(name for name in names if any(word in name for word in self.identities))


_AZURE = Provider("AZURE_", ("KEY", "TOKEN", "CLIENT_", "USE_AZURE_CLI", "SKIP_SIG"))
PROVIDERS = {
    "s3": Provider(
        "AWS_", ("KEY_ID", "ACCESS_KEY", "SESSION_TOKEN", "PROFILE", "CREDENTIALS", "SKIP_SIG")
    ),
    "gs": Provider("GOOGLE_", ("SERVICE_ACCOUNT", "CREDENTIALS", "TOKEN", "SKIP_SIG")),
    **dict.fromkeys(("az", "abfs", "abfss"), _AZURE),
}


def scheme_of(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else ""


def split_query(url: str) -> tuple[str, str]:
    """Return a URL without its query, and the query.

    Only a web address has a query. In other names, ? and % stand for themselves.
    """
    scheme = scheme_of(url)
    user = url.split("/")[2].rpartition("@")[0] if scheme else ""
    if ":" in user or (user and PROVIDERS.get(scheme) != _AZURE):  # Azure's is a container.
        raise ValueError(
            f"A {scheme}:// URL holds a user name or password, which would reach logs. Use the "
            "provider's variables, or a signed query."
        )
    if scheme not in WEB:
        return url, ""
    name, _, query = url.partition("#")[0].partition("?")
    return unquote(name), query


def variables_for(names: Iterable[str | None]) -> dict[str, str]:
    """Return this process's settings for the providers of these names."""
    providers = (PROVIDERS[s] for s in sorted({scheme_of(n or "") for n in names} & {*PROVIDERS}))
    return dict(sorted(pair for one in providers for pair in one.variables(os.environ).items()))


def adopt(ranks: Mapping[str, str]) -> None:
    """Take a job's settings for each provider, whole. Only a job with none gets the daemon's.

    Were they mixed, one side's keys would be sent to the other's endpoint.
    """
    for provider in set(PROVIDERS.values()):
        theirs = provider.variables(ranks)
        for name in provider.variables(os.environ).keys() - theirs.keys() if theirs else ():
            del os.environ[name]
        os.environ.update(theirs, **{f"{WHOSE}_{provider.prefix}": "rank" if theirs else "daemon"})


def whose_credentials(scheme: str) -> str:
    """A clause for an error. It names variables, and no value."""
    if not (provider := PROVIDERS.get(scheme)):
        return "a signed query is missing or has expired, or it is no folder that the server lists"
    if not (names := provider.credentials(os.environ)):
        return f"no {provider.prefix}* variable gives credentials, so the machine's own were tried"
    owner = os.environ.get(f"{WHOSE}_{provider.prefix}")
    whose = f"the {owner}'s" if owner else "this process's"
    return f"the credentials were {whose} {', '.join(names)}"
