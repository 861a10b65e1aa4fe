"""A HiveServer2 for BI tools that answers from reflections. It needs the extra `serve`."""

from spark_ice.serving.passwords import hash_password
from spark_ice.serving.server import Server
from spark_ice.serving.settings import Limits, ServerSettings, Tls, User, load_settings

__all__ = ["Limits", "Server", "ServerSettings", "Tls", "User", "hash_password", "load_settings"]
