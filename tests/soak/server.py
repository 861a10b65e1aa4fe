"""python -m tests.soak.server FOLDER NAME: `spark-ice serve`, noting when the cache or a reflection answers."""

import sys
import time
from pathlib import Path

import spark_ice as ice
from spark_ice.cli.main import main as command
from spark_ice.serving.cache import ResultCache
from spark_ice.serving.statements import Statements
from tests.soak import guards, journal


def observe(folder, owner, method, roles_of):
    original = getattr(owner, method)

    def observed(*arguments):
        result = original(*arguments)
        for role in roles_of(result):
            journal.note(folder, process="server", role=role, outcome="worked")
        return result

    setattr(owner, method, observed)


def reflections_used(rewritten):
    return [f"answer from {verdict.reflection}" for verdict in rewritten[1] if verdict.used]


def main(folder, _):
    orders = journal.read_orders(folder := Path(folder))
    guards.switch_off(orders["off"])
    observe(folder, ResultCache, "get", lambda entry: ["answer from the cache"] if entry else [])
    observe(folder, Statements, "_rewritten", reflections_used)
    while True:
        try:
            return command(["serve", "--profile", "soak", "--port", str(orders["port"])])
        except SystemExit as end:
            if end.code != ice.ServiceError.exit_status:  # a start that fell into an outage is tried again
                raise
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
