"""`python -m tests.stack.install` fetches the stack's servers now, rather than during the first test run."""

from __future__ import annotations

import sys

from tests.stack.services import ServiceError, software


def main() -> int:
    wanted = [software.MINIO, software.POSTGRES, software.COMPOSE]
    if not software.on_path("mariadbd"):
        wanted.append(software.MYSQL)
    try:
        for item in (*wanted, software.s3a_jars(), software.REST_JARS, software.KAFKA_JARS, software.DEBEZIUM_JARS):
            print(f"{item.name:15} {item.path()}")
    except ServiceError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
