"""Whether an expression depends on its row alone. All that is not listed here is taken to depend on more."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from spark_ice.engine.catalyst.trees import expression_json
from spark_ice.engine.session import Engine

_CATALYST = "org.apache.spark.sql.catalyst."
# What Spark's parser makes of operators and other syntax.
_SYNTAX = """
    Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CaseWhen Cast Collate Concat CreateNamedStruct Divide
    EqualNullSafe EqualTo GreaterThan GreaterThanOrEqual ILike In IntegralDivide IsNotNull IsNull LambdaFunction
    LessThan LessThanOrEqual Like LikeAll LikeAny Literal Lower Multiply NamePlaceholder$ NamedArgumentExpression Not
    NotLikeAll NotLikeAny Or Overlay RLike Remainder SemiStructuredExtract ShiftLeft ShiftRight ShiftRightUnsigned
    StringLocate StringTrim StringTrimLeft StringTrimRight Substring Subtract TimestampAdd TimestampDiff UnaryMinus
    UnaryPositive UnresolvedCollation UnresolvedExtractValue UnresolvedStar
"""
_FUNCTIONS = """
    and between coalesce equal_null greatest if ifnull in isnan isnotnull isnull least nanvl not nullif nullifzero nvl
    nvl2 or zeroifnull assert_true raise_error typeof << >> >>>

    bigint binary boolean date decimal double float int smallint string timestamp tinyint

    abs acos acosh asin asinh atan atan2 atanh bin bit_count bit_get bround cbrt ceil ceiling conv cos cosh cot csc
    degrees div e exp expm1 factorial floor getbit hex hypot ln log log10 log1p log2 mod negative pi pmod positive pow
    power radians rint round sec shiftleft shiftright shiftrightunsigned sign signum sin sinh sqrt tan tanh try_add
    try_divide try_mod try_multiply try_subtract width_bucket

    ascii base64 bit_length btrim char char_length character_length chr collate collation concat concat_ws contains
    decode elt encode endswith find_in_set format_number format_string ilike initcap instr is_valid_utf8 lcase left len
    length levenshtein like locate lower lpad ltrim luhn_check make_valid_utf8 mask octet_length overlay parse_url
    position printf quote regexp regexp_count regexp_extract regexp_extract_all regexp_instr regexp_like regexp_replace
    regexp_substr repeat replace reverse right rlike rpad rtrim sentences soundex space split split_part startswith
    substr substring substring_index to_binary to_char to_number to_varchar translate trim try_parse_url try_to_binary
    try_to_number try_url_decode try_validate_utf8 ucase unbase64 unhex upper url_decode url_encode validate_utf8

    add_months convert_timezone date_add date_diff date_format date_from_unix_date date_part date_sub date_trunc dateadd
    datediff datepart day dayname dayofmonth dayofweek dayofyear extract from_unixtime from_utc_timestamp hour last_day
    make_date make_dt_interval make_interval make_timestamp make_timestamp_ltz make_timestamp_ntz make_ym_interval
    minute month monthname months_between next_day quarter second timestamp_micros timestamp_millis timestamp_seconds
    to_date to_timestamp to_timestamp_ltz to_timestamp_ntz to_unix_timestamp to_utc_timestamp trunc try_make_interval
    try_make_timestamp try_make_timestamp_ltz try_make_timestamp_ntz try_to_date try_to_timestamp unix_date unix_micros
    unix_millis unix_seconds unix_timestamp weekday weekofyear year

    aggregate array array_append array_compact array_contains array_distinct array_except array_insert array_intersect
    array_join array_max array_min array_position array_prepend array_remove array_repeat array_size array_sort
    array_union arrays_overlap arrays_zip cardinality element_at exists filter flatten forall get map map_concat
    map_contains_key map_entries map_filter map_from_arrays map_from_entries map_keys map_values map_zip_with
    named_struct reduce sequence size slice sort_array str_to_map struct transform transform_keys transform_values
    try_element_at zip_with

    from_csv from_json from_xml get_json_object is_variant_null json_array_length json_object_keys parse_json
    schema_of_csv schema_of_json schema_of_variant to_csv to_json to_variant_object to_xml try_parse_json
    try_variant_get variant_get xpath xpath_boolean xpath_double xpath_float xpath_int xpath_long xpath_number
    xpath_short xpath_string

    aes_decrypt bitmap_bit_position bitmap_bucket_number bitmap_count crc32 hash hll_sketch_estimate md5 sha sha1 sha2
    try_aes_decrypt xxhash64
"""
SYNTAX, FUNCTIONS = frozenset(_SYNTAX.split()), frozenset(_FUNCTIONS.split())
_ICEBERGS = re.compile(r"(?:.*, )?system, (?:bucket|truncate|years|months|days|hours)")
_NAMES = ("UnresolvedAttribute", "UnresolvedNamedLambdaVariable")
MOVING_DAY = r"\s*(?:now|today|tomorrow|yesterday)\b"
TIME_OF_DAY = r"\s*(?:T\d|\d\d?:)"
"""As a timestamp, such a text takes today's date."""
MOVING_CONSTANT = re.compile(rf"\b(?:date|timestamp\w*)\s*['\"](?:{MOVING_DAY}|{TIME_OF_DAY})", re.IGNORECASE)
_TIMES = ("date", "timestamp", "timestamp_ntz")


@dataclass(frozen=True)
class Node:
    """An expression, from the JSON in which Spark lists a tree's nodes with each parent before its children."""

    fields: dict[str, Any]
    children: list[Node]

    @classmethod
    def of(cls, engine: Engine, java: Any) -> Node:
        return cls._read(iter(json.loads(expression_json(engine.jvm, java))))

    @classmethod
    def _read(cls, nodes: Iterator[dict[str, Any]]) -> Node:
        fields = next(nodes)
        return cls(fields, [cls._read(nodes) for _ in range(fields["num-children"])])

    @property
    def kind(self) -> str:
        return str(self.fields["class"]).rpartition(".")[2]

    @property
    def spelling(self) -> str:
        """The name of a column or a function, with `, ` between its parts."""
        return str(self.fields.get("nameParts", "[]"))[1:-1]

    @property
    def name(self) -> str:
        return self.spelling.lower()

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def outside(engine: Engine, text: str, parsed: Node, resolved: Node, columns: Collection[str]) -> str | None:
    """What the expression depends on besides its row; None if nothing. `columns` are those that it reads.

    The parsed form shows what resolving would work out and leave no trace of, such as a variable that holds a schema.
    """
    if found := next(_unknown(engine, parsed, frozenset(name.lower() for name in columns)), None):
        return found
    for node in resolved.walk():
        if node.kind == "VariableReference":  # one that differs from a column only in case
            return "a variable, which could be defined anew"
        makes_time = node.kind.startswith("ParseTo") or (node.kind == "Cast" and node.fields["dataType"] in _TIMES)
        moving = MOVING_DAY if len(node.children) > 1 else f"{MOVING_DAY}|{TIME_OF_DAY}"  # a format takes 1970
        if makes_time and re.match(moving, str(node.children[0].fields.get("value")), re.IGNORECASE):
            return "the time"
    return "the time" if MOVING_CONSTANT.search(text) else None


def _unknown(engine: Engine, node: Node, names: frozenset[str]) -> Iterator[str]:
    if node.kind in _NAMES:
        if not any(f"{node.name}, ".startswith(f"{name}, ") for name in names):
            yield f"{node.name.replace(', ', '.')}, which is no column and could be defined anew"
    elif node.kind == "UnresolvedFunction":
        if not (_ICEBERGS.fullmatch(node.name) or (node.name in FUNCTIONS and _is_sparks(engine, node.name))):
            why = "is not known to use only its arguments" if _is_sparks(engine, node.name) else "could be defined anew"
            yield f"the function {node.name.replace(', ', '.')}, which {why}"
    elif node.kind not in SYNTAX:
        yield f"a {node.kind}, which is not known to use only its arguments"
    if node.kind == "LambdaFunction":
        names |= {argument.name for argument in node.children[1:]}
    for child in node.children:
        yield from _unknown(engine, child, names)


def _is_sparks(engine: Engine, function: str) -> bool:
    """A session may put a function of its own in the place of one of Spark's."""
    identifier = engine.jvm.cls(_CATALYST + "FunctionIdentifier")(function)
    built_in = engine.jvm.scala(_CATALYST + "analysis.FunctionRegistry").builtin().lookupFunctionBuilder(identifier)
    in_use = engine.session_state.functionRegistry().lookupFunctionBuilder(identifier)
    return bool(built_in.isDefined() and built_in.equals(in_use))
