"""Knows which settings are secret, and keeps their values out of text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from spark_ice.common.options import public

HIDDEN = "***"

# Both patterns are also valid in Java, because Spark's UI is given them.
SECRET_KEY_PATTERN = (
    r"(?i)secret|passw(or)?d|(^|[._-])pwd$|token$|sas[._-]token|credential$|access[._-]?key|account[._-]key"
    r"|private[._-]?key|api[._-]?key|connection-string|authorization$|sse\.key$|jaas\.config$"
    r"|credentials[._-](key|json)$|pass[._-]?phrase|(keystore|ssl|tls)[._-]key([._-](pem|data))?$|cryption[._-]key$"
    r"|auth[._-]user[._-]info$"
)
SECRET_VALUE_PATTERN = r"://[^/\s]*:[^/\s]*@|(?i:pwd|sig|token|secret|password)=|PRIVATE KEY-----"

_SECRET_KEY = re.compile(SECRET_KEY_PATTERN)
_USER_INFO = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(@)")
_PARAMETER = re.compile(r"(?i)((?:[?&;]|\b(?=password=))[\w.-]*(?:password|pwd|secret|token|sig)=)([^&;\s\"']+)()")
_PEM = re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----")
_known: set[str] = set()


def is_secret(key: str) -> bool:
    """Whether a setting's name says that its value is secret."""
    # The name of a catalog, such as "secrets", says nothing about its settings.
    return bool(_SECRET_KEY.search(re.sub(r"^spark\.sql\.catalog\.[^.]+", "", key)))


@public
def remember_secrets(conf: Mapping[str, str]) -> None:
    """Have `redact` remove the secret values among these settings from now on. It commits nothing."""
    for key, value in conf.items():
        if not isinstance(value, str):
            continue
        found = [unquote(match[2]) for pattern in (_USER_INFO, _PARAMETER) for match in pattern.finditer(value)]
        if is_secret(key) and value.lower() not in ("true", "false"):
            found.append(value)
            if key.lower().endswith(("credential", "authorization")):  # "id:secret" and "Bearer token"
                found.append(re.split("[: ]", value, maxsplit=1)[-1])
        for secret in filter(str.strip, found):
            _known.update((secret, quote(secret, safe=""), json.dumps(secret)[1:-1]))  # Also as in a URI, and a log.


@public
def redact(text: str) -> str:
    """The text without any remembered secret, private key or password in a URI. It commits nothing."""
    for secret in sorted(_known.copy(), key=len, reverse=True):
        if len(secret) >= 8:
            text = text.replace(secret, HIDDEN)
        elif secret in text:  # A short one would match inside ordinary words.
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, text)
    return _without_evident_secrets(text)


def hide(conf: Mapping[str, str]) -> dict[str, str]:
    """The settings with every secret value masked, and all else as it was."""
    return {key: HIDDEN if is_secret(key) else _without_evident_secrets(value) for key, value in conf.items()}


def _without_evident_secrets(text: str) -> str:
    return _PARAMETER.sub(rf"\1{HIDDEN}", _USER_INFO.sub(rf"\1{HIDDEN}\3", _PEM.sub(HIDDEN, text)))
