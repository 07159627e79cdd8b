"""Turns obstore's errors into `OSError`s that name the cause.

Their own text is never passed on: it holds signed URLs, and replies that repeat keys and tokens.
"""

from __future__ import annotations

import errno
import http.client
import re

from prefetchd.data.storage.access import WEB, scheme_of, whose_credentials
from prefetchd.data.storage.interface import PassingFault, Unreachable

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w{1,60})</Code>")
NO_FILES = "Too many open files; raise ulimit -n"
_CAUSES = {
    "too many open files": NO_FILES,
    "boto3 reads": "an AWS profile is read by boto3, which is not installed; pip install boto3",
    "config profile": "the AWS profile does not exist; check AWS_PROFILE",
    "range request not supported": "the server does not answer requests for a range",
    "redirect without location": "the bucket is in another region; set AWS_REGION to its own",
    "redirect": "the server's redirects lead nowhere",
    "api/token|computemetadata|identity/oauth2|token request": "no credentials were found",
    "dns error|name or service|name resolution": "the host's name is unknown",
    "certificate": "the server's certificate is not trusted; name its authority in SSL_CERT_FILE",
    "connection ?refused": "the connection was refused",
    "timed ?out|timeout\\b(?!:)": "the server did not answer in time",
    "connection ?reset|incompletemessage|brokenpipe": "the server reset the connection",
    "incomplete|body|partial response": "the reply was cut short",
    "content-length": "the server does not say how long the file is",
    "illegal character|empty path segment|emptysegment": "a key has an empty or forbidden part",
    "account must be specified": "AZURE_STORAGE_ACCOUNT_NAME is not set",
    "credential|service account|pem|access key": "the credentials are incomplete or unreadable",
    "invalid ?ur|relativeurl|builder error": "the endpoint or the bucket's name is not valid",
    "xml|deserializ": "the reply is not an object store's",
}
_PASSING = re.compile("answered (408|429|50[^1])|refused|in time|reset|cut short|unknown|failed")


class Panicked(PassingFault):
    """obstore may never work again in this process, as after a start with too few descriptors."""


def status_of(error: BaseException) -> int:
    """Return the reply's HTTP status, or 0 if none came."""
    found = _STATUS.search(str(error))
    return int(found[1]) if found else getattr(error, "code", 0)


def translated(error: BaseException, name: str) -> OSError:
    if isinstance(error, FileNotFoundError) and error.filename == name:
        return error
    text, status = str(error), status_of(error)
    code = found[1] if (found := _CODE.search(text)) else ""
    reply = f"{status} {code or http.client.responses.get(status, '')}".strip()
    if status == 404 and code in ("NoSuchBucket", "ContainerNotFound"):
        return FileNotFoundError(errno.ENOENT, f"No such bucket ({reply})", name)
    if status == 404:
        return absent(name)
    if status in (401, 403) or (status == 400 and "Token" in code):
        why = f"Access is denied ({reply}); {whose_credentials(scheme_of(name))}"
        return PermissionError(errno.EACCES, why, name)
    if status:
        cause = f"the server answered {reply}"
    else:
        known = (why for words, why in _CAUSES.items() if re.search(words, text, re.IGNORECASE))
        cause = next(known, f"the request failed ({type(error).__name__})")
    kind = PassingFault if _PASSING.search(cause) else Unreachable
    kind = Panicked if type(error).__name__ == "PanicException" else kind
    return kind(errno.EIO, cause[0].upper() + cause[1:], name)


def absent(name: str) -> FileNotFoundError:
    more = ", or folder that the server lists" * (scheme_of(name) in WEB)
    return FileNotFoundError(errno.ENOENT, f"No such object{more}", name)
