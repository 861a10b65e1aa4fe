"""Writes the manual's two reference pages from the code: `make docs`."""

import enum
import importlib
import inspect
import re
import sys
import textwrap
from functools import cached_property
from pathlib import Path

import typer.main

from spark_ice.cli.main import build_app
from spark_ice.common.options import further_options
from spark_ice.common.results import Result
from tests.api import surface

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = "<!-- Generated from the code by `make docs`. Edit the docstrings, not this page. -->"
PYTHON_OPENING = """\
# Python reference

These names are public: a program that uses them, their members and their arguments keeps working in every later
release. So do the options and results listed at the end, though those classes may move between modules. Every other
name is the kit's own and may change, as may what lies behind `Table.handle` and `Lake.engine`.

The package is typed, so mypy and editors catch a misspelled option. At run time one raises `UnknownOption`.
"""


def python_page():
    parts, shown = [GENERATED, PYTHON_OPENING], []
    for module, things in surface.public_names().items():
        if new := {name: thing for name, thing in things.items() if not any(thing is old for old in shown)}:
            parts += [f"## {module}", markdown(surface.docstring(importlib.import_module(module)))]
            for name, thing in sorted(new.items(), key=lambda item: (_is_error(item[1]), item[0])):
                parts += described(name, thing)
            shown += new.values()
    parts.append("## Options and results")
    for thing in sorted(mentioned(shown), key=lambda thing: thing.__name__):
        parts += described(thing.__name__, thing)
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def mentioned(public):
    """The TypedDicts of options, and the results, that the public calls name."""
    found, waiting = [], list(public)
    while waiting:
        for kind in _named_by(waiting.pop()):
            if not any(kind is known for known in (*public, *found)):
                found.append(kind)
                waiting.append(kind)
    return found


def _named_by(thing):
    if not (surface.is_ours(thing) and (inspect.isclass(thing) or inspect.isfunction(thing))):
        return
    is_class = inspect.isclass(thing)
    functions = (
        [inspect.unwrap(surface.function_of(m)) for m in surface.members(thing).values()] if is_class else [thing]
    )
    texts = [(thing, text) for text in surface.fields(thing).values()] if is_class else []
    for function in functions:
        texts.append((function, str(function.__annotations__.get("return"))))
        if options := further_options(function):
            yield options
    for owner, text in texts:
        for path in re.findall(r"[\w.]+", text):
            kind = sys.modules[owner.__module__]
            for part in path.split("."):
                kind = getattr(kind, part, None)
            if inspect.isclass(kind) and issubclass(kind, Result):
                yield kind


def described(name, thing):
    if inspect.isfunction(thing):
        return [f"### {name}", code(signature(name, thing)), markdown(surface.docstring(thing))]
    if not (inspect.isclass(thing) and surface.is_ours(thing)):
        return [f"### {name}", code(f"{name} = {_value(thing)}")]
    bases = ", ".join(f"`{base.__name__}`" for base in thing.__bases__)
    parts = [f"### {name}", markdown(surface.docstring(thing)), f"It is a {bases}." if _is_error(thing) else ""]
    if fields := surface.fields(thing):
        parts.append(code("\n".join(f"{field}: {kind}" for field, kind in fields.items())))
    for label, member in sorted(surface.members(thing).items(), key=lambda item: callable(getattr(thing, item[0]))):
        function = surface.function_of(member)
        if function.__qualname__.split(".")[0] in ("Result", "Record"):
            continue
        if isinstance(member, property | cached_property):
            parts.append(f"**`{name}.{label}: {function.__annotations__['return']}`**. {surface.docstring(function)}")
        else:
            parts += [f"#### {name}.{label}", code(signature(label, function)), markdown(surface.docstring(function))]
    return parts


def signature(name, function):
    found, items = inspect.signature(function), []
    for parameter in found.parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(item.startswith("*") for item in items):
            items.append("*")
        default = "" if parameter.default is parameter.empty else f" = {_value(parameter.default)}"
        if parameter.name not in ("self", "cls"):
            items.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    line = f"{name}({', '.join(items)}) -> {found.return_annotation}"
    listed = "".join(f"    {item},\n" for item in items)
    return line if len(line) <= 110 else f"{name}(\n{listed}) -> {found.return_annotation}"


def code(text):
    return f"```text\n{text}\n```"


def markdown(text):
    """A docstring, with its examples as blocks of code."""
    blocks = text.split("\n\n")
    is_code = re.compile(r" {4}|(>>> |with |import |[\w.]+ = |[\w.]+\().*(?<!\.)$", re.DOTALL).match
    joined = "\n\n".join(code(textwrap.dedent(block)) if is_code(block) else block for block in blocks)
    return joined.replace("```\n\n```text\n", "\n")


def _value(thing):
    text = re.sub(r"\b(?:\w+\.)+(?=\w)(?<!\d\.)", "", repr(thing)) if not isinstance(thing, str) else repr(thing)
    return text if len(text) <= 100 and " at 0x" not in text else "..."


def _is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, BaseException)


def commands_page():
    root = typer.main.get_command(build_app())
    parts = [GENERATED, "# Command reference", inspect.cleandoc(root.help)]
    parts.append("These commands and their flags are public: a script that uses them keeps working in later releases.")
    for name, command in sorted(root.commands.items()):
        parts += _command(f"spark-ice {name}", command)
    return "\n\n".join(filter(None, parts)) + "\n"


def _command(path, command):
    rows = [f"| {_spelled(item)} | {_meaning(item)} |" for item in command.params if not getattr(item, "hidden", False)]
    table = "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""
    parts = [f"## {path}", markdown(inspect.cleandoc(command.help or "").replace("\b\n", "")), table]
    for name, child in sorted(getattr(command, "commands", {}).items()):
        parts += _command(f"{path} {name}", child)
    return parts


def _spelled(parameter):
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    return ", ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))


def _meaning(parameter):
    words = [getattr(parameter, "help", None) or ""]
    if isinstance(parameter.default, enum.Enum):
        words.append(f"One of {', '.join(f'`{choice.value}`' for choice in type(parameter.default))}.")
    if parameter.default not in (None, False, (), []) and not parameter.required:
        words.append(f"Default: `{getattr(parameter.default, 'value', parameter.default)}`.")
    return " ".join(filter(None, words)).replace("|", r"\|")


PAGES = {"reference-python.md": python_page, "reference-commands.md": commands_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (DOCS / file).write_text(page(), encoding="utf-8")
