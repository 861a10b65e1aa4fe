"""Decides from the ends of a CSV file how it is laid out. Spark then holds every row to that layout."""

from __future__ import annotations

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import zip_longest

from spark_ice.decoding.files.scan import Text
from spark_ice.decoding.matching import loose
from spark_ice.decoding.options import ReadOptions
from spark_ice.errors import DataError

_VALUE = re.compile(r"[+-]?[0-9][0-9.,:/ TZ+-]*|true|false", re.IGNORECASE)
_COMMON_NAME = re.compile(r"(?i:(^|[ _])(id|name))$|[a-z](Id|ID|Name)$")
_SURE_POINT = re.compile(r"-?(0\.[0-9]+|[0-9]{4,}\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))")
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt):?|\(?[0-9]+ rows?( affected| selected)?\)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Dialect:
    """`names` has "" for a column without a name. The rows start at `first_line`, and `footer_lines` follow them."""

    delimiter: str
    names: tuple[str, ...]
    header: tuple[str, ...]
    first_line: int
    footer_lines: int
    spaced: bool
    quotes_all: bool
    doubtful_point: bool


@dataclass(frozen=True)
class _Row:
    line: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def sniff(name: str, text: Text, options: ReadOptions, known: Collection[str], notes: list[str]) -> Dialect:
    """The layout of a file that is meant for a table with the columns `known`, if it has any yet."""
    lines = [line + "\n" for line in text.head.split(text.newline)[: None if text.whole else -1]]
    hint = re.fullmatch(r'"?sep=(.)"?\r?\n', lines[0]) if lines else None
    skip = options.header_line - 1 if options.header_line else int(bool(hint))
    wanted = {loose(column) for column in (*known, *options.rename)}
    delimiter = options.delimiter or (hint[1] if hint else _delimiter(name, lines, skip, options, wanted))
    rows = _rows(lines, skip, delimiter, options, cut=not text.whole)
    if not rows:
        raise DataError(f"{name} has no readable row from line {skip + 1} on. Check the file, and --header-line.")

    def is_spaced(row: _Row) -> bool:
        top = lines[row.line - 1]
        return delimiter != " " and 0 < top.count(delimiter) == top.count(delimiter + " ")

    if options.header_line == 0:
        header, data = _Row(skip, skip, []), rows
    else:
        header = rows[0] if options.header_line else _header(name, rows, wanted, options, is_spaced)
        data = rows[rows.index(header) + 1 :]
        if header is not rows[0]:
            notes.append(f"{name}: the header is on line {header.line}; the lines above it were left out.")
    if not (options.columns or header.cells or known):
        raise DataError(f"{name} has no header, so name its columns with --columns.")
    names = _names(name, options.columns or tuple(header.cells) or tuple(known), data, header.line)
    return Dialect(
        delimiter=delimiter,
        names=names,
        header=tuple(cell.strip() for cell in header.cells),
        first_line=header.end + 1,
        footer_lines=_footer(name, text, delimiter, options) if data else 0,
        spaced=bool(header.cells) and is_spaced(header),
        quotes_all=_quotes_all(lines, [header, *data] if header.cells else data, delimiter, options),
        doubtful_point=delimiter == ";" and not any(_SURE_POINT.fullmatch(c) for row in data for c in row.filled),
    )


def _rows(lines: list[str], skip: int, delimiter: str, options: ReadOptions, *, cut: bool = False) -> list[_Row]:
    reader = csv.reader(
        lines[skip:],
        delimiter=delimiter,
        quotechar=options.quote or None,
        quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE,
        escapechar="\\" if options.backslash_escapes else None,
        skipinitialspace=delimiter != " ",
    )
    rows, end = [], skip
    # A row that can't be read ends the sample. Spark reports it, with its line.
    with contextlib.suppress(csv.Error):
        for cells in reader:
            rows.append(_Row(end + 1, skip + reader.line_num, cells))
            end = skip + reader.line_num
    return [row for row in (rows[:-1] if cut and len(rows) > 1 else rows) if row.filled]


def _width(rows: list[_Row]) -> tuple[int, float]:
    """The most common number of fields, and the share of the rows that have it."""
    count, width = max((count, width) for width, count in Counter(len(row.cells) for row in rows).items())
    return width, count / len(rows)


def _delimiter(name: str, lines: list[str], skip: int, options: ReadOptions, wanted: set[str]) -> str:
    scores = {}
    for delimiter in ",;\t|":
        rows = _rows(lines[: skip + 200], skip, delimiter, options)
        if not rows:
            continue
        matches = max(sum(loose(cell) in wanted for cell in row.filled) for row in rows[:30])
        width, share = _width(rows)
        splits_top = len(rows[0].cells) > 1
        if matches or width > 1 or splits_top:
            scores[delimiter] = (matches, width > 1, splits_top and len(rows[0].cells) == width, share)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]][1]:
        raise DataError(f"{name} splits as well at {best[0]!r} as at {best[1]!r}. Choose one with --delimiter.")
    return best[0] if best else ","


def _header(
    name: str, rows: list[_Row], wanted: set[str], options: ReadOptions, is_spaced: Callable[[_Row], bool]
) -> _Row:
    width = _width(rows)[0]
    named = max(rows[:30], key=lambda row: sum(loose(cell) in wanted for cell in row.filled))
    if 2 * sum(loose(cell) in wanted for cell in named.filled) > len(named.filled):
        above = rows[: rows.index(named)]
        if all(len(row.filled) < len(named.filled) and not _VALUE.fullmatch(row.filled[0]) for row in above):
            return named
    titles = next((at for at, row in enumerate(rows) if len(row.filled) > 1 or not row.cells[0].strip()), 0)
    titles = titles if width > 1 and not _VALUE.fullmatch(rows[0].filled[0]) else 0
    header, below = rows[titles], rows[titles + 1 :]
    if value := next((cell for cell in header.filled if _VALUE.fullmatch(cell)), None):
        raise DataError(
            f"{name}, line {header.line}: {value!r} looks like a value, not a column's name. Give the header's line "
            "with --header-line, or pass --header-line 0 and --columns if there is none.",
            line=header.line,
        )
    if titles and not _is_title(rows[:titles], header, _typed_columns(below, options), is_spaced=is_spaced(header)):
        raise DataError(
            f"{name}: the header may be line {rows[0].line} or line {header.line}. Choose one with --header-line."
        )
    return header


def _is_title(above: list[_Row], header: _Row, typed: int, *, is_spaced: bool) -> bool:
    """Whether the lines above a header can't as well be a file of one column, whose later values hold the delimiter."""
    is_apart = header.line > above[-1].end + 1
    is_padded = all(len(row.cells) == len(header.cells) for row in above)  # as a spreadsheet writes a title
    if is_padded or any(_COMMON_NAME.search(cell) for cell in header.filled):
        return is_apart or typed > 0
    # One typed column may be no more than the house numbers of addresses, so the text must not point that way.
    is_prose = (is_spaced and not is_apart) or len({cell[0].islower() for cell in header.filled}) > 1
    starts_with_name = re.fullmatch(r"[a-z_]+", above[0].filled[0])
    return typed > (1 if is_prose or starts_with_name else 0)


def _typed_columns(rows: list[_Row], options: ReadOptions) -> int:
    """How many columns hold nothing but numbers, times or truth values."""
    columns = zip_longest(*(row.cells for row in rows[: -(options.footer_lines or 0) or None]), fillvalue="")
    filled = ({cell.strip() for cell in column} - {"", *options.null_markers} for column in columns)
    return sum(bool(cells) and all(map(_VALUE.fullmatch, cells)) for cells in filled)


def _names(name: str, cells: tuple[str, ...], data: list[_Row], line: int) -> tuple[str, ...]:
    names = [cell.strip() for cell in cells]
    widths = {len(row.cells) for row in data}
    # Some programs end the header with a delimiter and not the rows, or the other way round.
    if widths == {len(names) - 1} and not names[-1]:
        names.pop()
    elif widths == {len(names) + 1} and len(data) > 1 and not any(row.cells[-1].strip() for row in data):
        names.append("")
    counts = Counter(column.lower() for column in names if column)
    if twice := next((column for column in names if counts[column.lower()] > 1), None):
        raise DataError(
            f"{name}, line {line}: the column {twice!r} appears twice. Name the columns with --columns, "
            "or pass --header-line if the header is on another line.",
            line=line or None,
            column=twice,
        )
    return tuple(names)


def _quotes_all(lines: list[str], rows: list[_Row], delimiter: str, options: ReadOptions) -> bool:
    if options.quoted_empty or not options.quote:
        return options.quoted_empty == "null"
    quote = re.escape(options.quote)
    field = f" *(?:{quote}[^{quote}]*{quote})+"
    record = re.compile(f"{field}(?:{re.escape(delimiter)}{field})*\\s*")
    # Quotes around a number show that the writer quotes everything, and so has no other way to write a null.
    return any(_VALUE.fullmatch(cell) for row in rows for cell in row.filled) and all(
        record.fullmatch("".join(lines[row.line - 1 : row.end])) for row in rows
    )


def _footer(name: str, text: Text, delimiter: str, options: ReadOptions) -> int:
    lines = text.tail.removesuffix(text.newline).split(text.newline)
    blank = next((at for at, line in enumerate(reversed(lines)) if line.strip(f" \t\r{delimiter}")), 0)
    if options.footer_lines is not None:
        return options.footer_lines + blank if options.footer_lines else 0
    last = _rows(lines, len(lines) - blank - 1, delimiter, options)
    if last and _TOTAL.fullmatch(label := last[0].filled[0]):
        raise DataError(
            f"{name}, line {text.lines - blank}: the last row starts with {label!r}, like a row of totals. "
            "Pass --footer-lines 1 to leave it out, or --footer-lines 0 to load it.",
            line=text.lines - blank,
        )
    return 0
