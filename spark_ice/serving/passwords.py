"""Hashes passwords with scrypt, and checks logins."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
import threading
from collections.abc import Mapping

from spark_ice.common.options import public
from spark_ice.errors import UsageError

HASH = re.compile(r"scrypt:([0-9a-f]{32}):([0-9a-f]{64})")
_NOBODY = f"scrypt:{'0' * 32}:{'0' * 64}"


@public
def hash_password(password: str) -> str:
    """The text for a user's `password_hash`. It commits nothing."""
    if not password:
        raise UsageError("A password can't be empty.")
    return _hashed(password, secrets.token_bytes(16))


class Logins:
    """HTTP sends the password with each request, so one that was right is remembered, under a key of this process."""

    def __init__(self, hashes: Mapping[str, str]) -> None:
        self._hashes, self._key, self._known = hashes, secrets.token_bytes(32), dict[str, bytes]()
        self._turns = threading.Semaphore(2)

    def accepts(self, name: str, password: str) -> bool:
        mark = hmac.digest(self._key, password.encode(), "sha256")
        if hmac.compare_digest(self._known.get(name, b""), mark):
            return True
        stored = self._hashes.get(name, _NOBODY)  # an unknown name takes as long
        with self._turns:
            is_right = hmac.compare_digest(_hashed(password, bytes.fromhex(stored.split(":")[1])), stored)
        if is_right:
            self._known[name] = mark
        return is_right


def _hashed(password: str, salt: bytes) -> str:
    key = hashlib.scrypt(password.encode(), salt=salt, n=2**15, r=8, p=3, maxmem=2**26, dklen=32)
    return f"scrypt:{salt.hex()}:{key.hex()}"
