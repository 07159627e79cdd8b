"""What opens a URL: a provider's variables, or a signed query. Neither may reach a message."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

WEB = ("http", "https")
WHOSE = "_PREFETCHD_CREDENTIALS_OF"
"""Set in a template, to "rank" or "daemon" for each provider that has any."""


class Provider(NamedTuple):
    """The start of its variables' names, and the words in those that say who is asking."""

    prefix: str
    identities: tuple[str, ...]

    def variables(self, among: Mapping[str, str]) -> dict[str, str]:
        return {name: among[name] for name in among if name.startswith(self.prefix) and among[name]}

    def credentials(self, among: Mapping[str, str]) -> list[str]:
        names = self.variables(among)
        return sorted(name for name in names if any(word in name for word in self.identities))


PROVIDERS = {
    "s3": Provider("AWS_", ("KEY_ID", "ACCESS_KEY", "TOKEN", "PROFILE", "CREDENTIALS", "SKIP_SIG")),
    "gs": Provider("GOOGLE_", ("SERVICE_ACCOUNT", "CREDENTIALS", "TOKEN", "SKIP_SIG")),
    "az": Provider("AZURE_", ("KEY", "TOKEN", "CLIENT_", "USE_AZURE_CLI", "SKIP_SIG")),
}

_queries: dict[str, str] = {}


def scheme_of(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else ""


def split_query(url: str) -> tuple[str, str]:
    """A web address as a plain name, and its query. In other names, ? and % are themselves."""
    scheme = scheme_of(url)
    if scheme and "@" in url.split("/")[2]:
        raise ValueError(
            f"A {scheme}:// URL holds a user name or password, which would reach logs. Use the "
            "provider's variables, or a signed query."
        )
    if scheme not in WEB:
        return url, ""
    name, _, query = url.partition("#")[0].partition("?")
    return unquote(name), query


def remember_queries(queries: Iterable[tuple[str, str]]) -> None:
    _queries.update(queries)


def query_for(name: str) -> str:
    """That of the nearest name on the same host: a signature often covers a whole folder."""
    parts = name.split("/")
    shared = {
        known: len(posixpath.commonprefix([known.split("/"), parts])) for known in list(_queries)
    }
    nearest = max(shared, key=shared.__getitem__, default=None)
    return _queries[nearest] if nearest and shared[nearest] >= 3 else ""


def variables_for(names: Iterable[str | None]) -> dict[str, str]:
    """This process's settings for the providers of these names."""
    providers = (PROVIDERS[s] for s in sorted({scheme_of(n or "") for n in names} & {*PROVIDERS}))
    return dict(sorted(pair for own in providers for pair in own.variables(os.environ).items()))


def adopt(ranks: Mapping[str, str]) -> None:
    """Lay a rank's variables over the daemon's. Their credentials are never mixed."""
    for provider in PROVIDERS.values():
        theirs, ours = provider.credentials(ranks), provider.credentials(os.environ)
        for name in ours if theirs else ():
            if name not in ranks:
                del os.environ[name]
        if theirs or ours:
            os.environ[f"{WHOSE}_{provider.prefix}"] = "rank" if theirs else "daemon"
        os.environ.update(provider.variables(ranks))


def whose_credentials(scheme: str) -> str:
    """A clause for an error. It names variables, and no value."""
    if not (provider := PROVIDERS.get(scheme)):
        return "a signed query is missing or has expired, or it is no folder that the server lists"
    if not (names := provider.credentials(os.environ)):
        return f"no {provider.prefix}* variable gives credentials, so the machine's own were tried"
    owner = os.environ.get(f"{WHOSE}_{provider.prefix}")
    whose = f"the {owner}'s" if owner else "this process's"
    return f"the credentials were {whose} {', '.join(names)}"
