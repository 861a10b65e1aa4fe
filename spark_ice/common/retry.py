"""The one way to try contended work again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import tenacity

from spark_ice.errors import CommitConflict, PublishConflict, SparkIceError

ATTEMPTS = 60

Outcome = TypeVar("Outcome")


def lost_race(failure: SparkIceError) -> bool:
    """Another commit came first, and the same work may still go on top of it."""
    return isinstance(failure, CommitConflict) and not isinstance(failure, PublishConflict)


def any_conflict(failure: SparkIceError) -> bool:
    """For work that starts from the table as it then is, and so can also follow a refused publish."""
    return isinstance(failure, CommitConflict)


def retrying(
    attempt: Callable[[], Outcome], *, limit: int = ATTEMPTS, when: Callable[[SparkIceError], bool] = lost_race
) -> Outcome:
    """Call `attempt` again, after a growing random pause, for as long as it fails in a way that `when` accepts.

    The failure of the last attempt is raised as it is.
    """
    return tenacity.Retrying(
        stop=tenacity.stop_after_attempt(limit),
        wait=tenacity.wait_random_exponential(multiplier=0.04, max=1),
        retry=tenacity.retry_if_exception(lambda failure: isinstance(failure, SparkIceError) and when(failure)),
        reraise=True,
    )(attempt)
