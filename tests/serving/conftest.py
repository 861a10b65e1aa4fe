from contextlib import ExitStack

import pytest

from spark_ice.serving import Server, ServerSettings


@pytest.fixture
def serve(lake):
    """`serve(**settings)` starts a server on the shared lake, on free ports of loopback."""
    with ExitStack() as servers:

        def start(limits=(), **settings):
            settings = {"port": 0, "http_port": 0, "query_log": False, **settings}
            return servers.enter_context(
                Server(lake, ServerSettings(limits={"drain": "1ms", **dict(limits)}, **settings))
            )

        yield start
