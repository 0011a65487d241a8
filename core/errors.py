"""Errors in a user's input, and the checks that raise them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_SECRET_IN_URL = re.compile(
    r"://[^/@?]*:(?!\d+(/|$))[^@]*@|://.*[?&][\w-]*(sig|token|key|secret|pass|cred)[\w-]*=", re.I
)


class UserError(ValueError):
    """Shown as one message with exit status 2, so the message must name the invalid file or key."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence for an error about the unknown `name`: the closest of `choices`, or all of them."""
    choices = list(choices)
    matches = get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}."


def require_format(version: object, max_version: int, path: str) -> None:
    require(
        version in range(1, max_version + 1),
        f"{path} has format version {version}, and this framecast reads up to version {max_version}.",
    )


def require_no_secret(text: str, name: str) -> None:
    """Reject a URL with credentials, since paths are printed, saved and tracked. The message omits `text`."""
    require(
        not _SECRET_IN_URL.search(text),
        f"{name} has a password or a token in its URL, which would be logged. Give it through the environment, such as "
        "AWS_SECRET_ACCESS_KEY, or through fsspec's configuration.",
    )
