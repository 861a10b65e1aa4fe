"""Asks the server the dashboards' questions through PyHive, and judges each answer by the witness's history."""

import itertools
import time
from collections import Counter, deque
from contextlib import closing
from typing import NamedTuple

from pyhive import exc, hive
from thrift.Thrift import TException

from tests.soak import model
from tests.stack.services.base import HOST


class Answer(NamedTuple):
    question: str
    rows: Counter
    asked: float
    answered: float


class Readers:
    """`right` and `failed` count by question. A reader may get an error during a fault, but never a wrong answer."""

    def __init__(self, port, questions, witness):
        self._port, self._questions, self._witness = port, questions, witness
        self._waiting, self._last_right, self._asked = deque(), {}, itertools.count()
        self.right, self.failed, self.wrong, self.last_failure = Counter(), Counter(), [], None

    def ask(self, question):
        """Returns the last answer, if any. It asks twice, so that the second answer can come from the cache.

        Every fourth time a new comment keeps the first from the cache, so that a reflection can answer on idle tables.
        """
        text, number = self._questions[question], next(self._asked)
        try:
            with closing(hive.connect(HOST, self._port, username="reader")) as connection:
                for wording in (text if number % 4 else f"{text} -- {number}", text):
                    cursor, asked = connection.cursor(), time.time()
                    cursor.execute(wording)
                    self._waiting.append(answer := Answer(question, Counter(cursor.fetchall()), asked, time.time()))
                return answer
        except (exc.Error, TException, OSError) as failure:
            self.failed[question] += 1
            self.last_failure = str(failure)[:1000]
            return None

    def judge(self):
        """An answer waits until the witness has looked at the tables after it."""
        while self._waiting and self._waiting[0].answered < self._witness.looked_at:
            if self._was_published(answer := self._waiting.popleft()):
                self.right[answer.question] += 1
                self._last_right[answer.question] = answer.rows
            else:
                self.wrong.append(f"the answer to {answer.question!r} fits no state that it could be of: {answer}")

    def _was_published(self, answer):
        """A query on the tables must show them as they were while it ran. A materialized view may be behind."""
        is_of_a_view = answer.question == "spenders"
        if is_of_a_view and answer.rows == self._last_right.get(answer.question):
            return True
        span = (0 if is_of_a_view else answer.asked, answer.answered)
        events, people = self._witness.events.during(*span), self._witness.people.during(*span)
        if is_of_a_view:  # it lists everyone, which saves trying most pairs
            people = [rows for rows in people if {row[1] for row in rows} == {row[0] for row in answer.rows}]
        return any(answer.rows == model.ANSWERS[answer.question](*pair) for pair in itertools.product(events, people))
