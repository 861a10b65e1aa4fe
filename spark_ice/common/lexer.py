"""A cursor over the tokens of a statement, whose errors point at the place."""

from __future__ import annotations

import re
from dataclasses import dataclass

from spark_ice.errors import UsageError
from spark_ice.names import quote

_WORD = re.compile(r"\w+")
_CLOSERS = {"(": ")", "[": "]"}
_SHOWN = 70


class MalformedStatement(UsageError):
    """One of the kit's own statements can't be read. `line` and `column` count from 1."""

    def __init__(self, problem: str, text: str = "", at: int = 0) -> None:
        start = text.rfind("\n", 0, at) + 1
        self.problem = problem
        self.line, self.column = text.count("\n", 0, at) + 1, at - start + 1
        start = max(start, at - _SHOWN)
        shown = text[start : at + _SHOWN].split("\n")[0].replace("\t", " ").rstrip()
        place = f"At line {self.line}, column {self.column}:\n{shown}\n{' ' * (at - start)}^"
        super().__init__(f"{problem} {place}" if text else problem)


@dataclass(frozen=True)
class Token:
    """`value` is what a string holds, without its quotes and escapes."""

    text: str
    start: int
    value: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        return self.text.upper()

    @property
    def name(self) -> str | None:
        """The token as a name: bare, in Spark's backticks or in Dremio's double quotes."""
        if len(self.text) > 2 and (mark := self.text[0]) in '`"':
            return self.text[1:-1].replace(mark * 2, mark)
        return self.text if _WORD.fullmatch(self.text) and not self.text.isdigit() else None


def tokenize(text: str) -> tuple[list[Token], bool]:
    """The tokens, and whether they reach the end: an unclosed quote or comment stops them short."""
    from sqlglot.dialects.spark import Spark
    from sqlglot.errors import TokenError

    tokenizer, whole = Spark().tokenizer(), True
    try:
        found = tokenizer.tokenize("(" + text)  # at the very start, SHOW would swallow the rest as one string
    except TokenError:
        found, whole = tokenizer.tokens, False
    tokens = []
    for item in found[1:]:
        raw, start = text[item.start - 1 : item.end], item.start - 1
        if re.fullmatch(r"[A-Za-z]+(\s+[A-Za-z]+)+", raw):  # PARTITION BY and its like come as one token
            tokens += [Token(word[0], start + word.start()) for word in _WORD.finditer(raw)]
        elif raw and (not tokens or start >= tokens[-1].end):  # 1BD comes as several, all at one place
            tokens.append(Token(raw, start, item.text))
    return tokens, whole


class Cursor:
    def __init__(self, text: str, tokens: list[Token], end: int | None = None) -> None:
        self.text = text
        self.tokens = tokens
        self._end = len(text.rstrip()) if end is None else end

    @classmethod
    def over(cls, text: str) -> Cursor:
        tokens, whole = tokenize(text)
        if not whole:
            rest = text[tokens[-1].end if tokens else 0 :]
            raise cls(text, tokens).fault("A quote or a comment is never closed.", len(text) - len(rest.lstrip()))
        return cls(text, tokens)

    @classmethod
    def over_statement(cls, text: str) -> Cursor:
        """Without its closing semicolons."""
        cursor = cls.over(text)
        while cursor.tokens[-1].text == ";":
            cursor.split_off(-1)
        return cursor

    @property
    def position(self) -> int:
        return self.tokens[0].start if self.tokens else self._end

    def fault(self, problem: str, at: int | None = None) -> MalformedStatement:
        return MalformedStatement(f"{problem} Nothing was changed.", self.text, self.position if at is None else at)

    def expected(self, what: str) -> MalformedStatement:
        found = self.tokens[0].text if self.tokens else self.text[self._end :].strip()[:1]
        return self.fault(f"Expected {what}, but found {repr(found[:40]) if found else 'the end'}.")

    def at(self, words: str) -> bool:
        wanted = words.split()
        return [token.word for token in self.tokens[: len(wanted)]] == wanted

    def accept(self, words: str) -> bool:
        if found := self.at(words):
            self.tokens = self.tokens[len(words.split()) :]
        return found

    def expect(self, words: str) -> None:
        for word in words.split():
            if not self.accept(word):
                raise self.expected(word if word.isalpha() else repr(word))

    def name(self, what: str) -> str:
        if not self.tokens or (name := self.tokens[0].name) is None:
            raise self.expected(what)
        self.tokens = self.tokens[1:]
        return name

    def full_name(self, kind: str) -> str:
        """The dotted name of a table or a view, quoted."""
        parts = [self.name(f"a {kind}'s name")]
        while self.accept("."):
            parts.append(self.name(f"the rest of the {kind}'s name"))
        return quote(*parts)

    def rest(self) -> str:
        """The text of the tokens that are left."""
        return self.text[self.position : self.tokens[-1].end] if self.tokens else ""

    def finish(self, what: str) -> None:
        if self.tokens:
            raise self.expected(what)

    def items(self) -> list[Cursor]:
        """Reads a list in brackets, and gives a cursor over each of its items."""
        opened = self.position
        self.expect("(")
        items: list[Cursor] = []
        closers, first = [")"], 0
        for index, token in enumerate(self.tokens):
            if token.text in _CLOSERS:
                closers.append(_CLOSERS[token.text])
            elif token.text in _CLOSERS.values() and token.text != closers.pop():
                raise self.fault(f"This {token.text!r} closes nothing.", token.start)
            if not closers or (token.text == "," and len(closers) == 1):
                if items or closers or index:
                    items.append(Cursor(self.text, self.tokens[first:index], token.start))
                first = index + 1
            if not closers:
                self.tokens = self.tokens[first:]
                return items
        raise self.fault("This '(' is never closed.", opened)

    def statements(self) -> list[Cursor]:
        """A cursor over each statement of a script."""
        ends = [at for at, token in enumerate(self.tokens) if token.text == ";"]
        spans = zip([0, *(end + 1 for end in ends)], [*ends, len(self.tokens)], strict=True)
        return [Cursor(self.text, self.tokens[a:b], self.tokens[b - 1].end) for a, b in spans if a < b]

    def split_off(self, index: int) -> Cursor:
        """Removes the tokens from `index` on, and gives a cursor over them."""
        tail = Cursor(self.text, self.tokens[index:], self._end)
        self.tokens, self._end = self.tokens[:index], tail.position
        return tail

    def last_group(self) -> int | None:
        """Where the bracket opens that the last token closes."""
        depth = 0
        for index in reversed(range(len(self.tokens))):
            depth += {")": 1, "(": -1}.get(self.tokens[index].text, 0)
            if depth <= 0:
                return index if self.tokens[index].text == "(" else None
        return None
