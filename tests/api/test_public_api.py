"""Everything public is typed and documented, and refuses a misspelled option."""

import inspect
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from typing_extensions import is_typeddict

import spark_ice as ice
from spark_ice.common.results import Result
from spark_ice.procedures import Procedures
from spark_ice.reflections import Reflections
from tests.api import reference, surface

NAMED = {
    f"{module}.{name}": thing
    for module, things in surface.public_names().items()
    for name, thing in things.items()
    if surface.is_ours(thing) and (inspect.isclass(thing) or inspect.isfunction(thing))
}
EVERYTHING = NAMED | {thing.__name__: thing for thing in reference.mentioned(list(NAMED.values()))}


def functions(things):
    for path, thing in things.items():
        if inspect.isfunction(thing):
            yield path, thing
        for name, member in surface.members(thing).items() if inspect.isclass(thing) else ():
            if not surface.function_of(member).__qualname__.startswith("Record."):
                yield f"{path}.{name}", surface.function_of(member)


def holds_any(text, module):
    """Also where `Any` hides behind an alias."""
    aliases = (vars(sys.modules[module]).get(word) for word in re.findall(r"\w+", text))
    return bool(re.search(r"\bAny\b", " ".join([text, *(str(alias) for alias in aliases if typing.get_origin(alias))])))


def test_nothing_public_takes_or_gives_any():
    loose = [
        f"{path}: {name}"
        for path, function in functions(EVERYTHING)
        for name, kind in function.__annotations__.items()
        if holds_any(str(kind), function.__module__)
    ]
    classes = {path: thing for path, thing in EVERYTHING.items() if inspect.isclass(thing)}
    loose += [
        f"{path}.{name}"
        for path, cls in classes.items()
        for name, kind in surface.fields(cls).items()
        if holds_any(kind, cls.__module__)
    ]
    assert len(classes) > 50 and loose == []


def test_everything_public_has_a_docstring():
    assert [
        path for path, thing in {**EVERYTHING, **dict(functions(EVERYTHING))}.items() if not surface.docstring(thing)
    ] == []


@pytest.mark.parametrize("cls", [ice.Lake, ice.Table, ice.Stage, Reflections, Procedures])
def test_each_call_of_a_handle_says_what_it_commits(cls):
    calls = {name: member for name, member in surface.members(cls).items() if not isinstance(member, property)}
    assert [
        name for name, call in calls.items() if "commit" not in surface.docstring(surface.function_of(call)).lower()
    ] == []


def calls():
    for path, thing in NAMED.items():
        if inspect.isclass(thing) and (issubclass(thing, BaseException | Result | tuple) or is_typeddict(thing)):
            continue
        yield path, thing
        for name, member in surface.members(thing).items() if inspect.isclass(thing) else ():
            if callable(call := getattr(thing, name)) and not surface.function_of(member).__qualname__.startswith(
                "Record."
            ):
                yield f"{path}.{name}", call


def test_every_call_names_the_option_that_was_meant():
    tried, missed = 0, []
    for path, call in calls():
        if path.endswith("Context.log"):  # any word may name a field of the log
            continue
        for option in (name for name in surface.options_of(call) if len(name) > 2):
            tried += 1
            try:
                call(**{option + option[-1]: None})
            except ice.UsageError as error:
                if getattr(error, "nearest", None) != option or repr(option) not in str(error):
                    missed.append(f"{path}({option}): {error}")
            except Exception as error:
                missed.append(f"{path}({option}): {type(error).__name__}")
            else:
                missed.append(f"{path}({option}) was taken")
    assert tried > 500 and missed == []


def test_a_missing_argument_is_the_kits_error_and_pythons():
    with pytest.raises(ice.UsageError, match="in_range.*column") as raised:
        ice.audits.in_range(min=0)
    assert isinstance(raised.value, TypeError)


def test_every_error_is_exported_and_keeps_its_facts_across_processes():
    kinds = [kind for kind in vars(ice.errors).values() if inspect.isclass(kind) and issubclass(kind, Exception)]
    assert all(issubclass(kind, ice.SparkIceError) and kind.__name__ in ice.__all__ for kind in kinds)
    for kind in kinds:
        facts = {name: "x" for name in inspect.signature(kind).parameters if name != "message"}
        error = pickle.loads(pickle.dumps(kind("what failed", **facts)))
        assert str(error) == "what failed" and all(getattr(error, name) for name in facts)


def test_a_type_checker_catches_each_slip_and_passes_the_rest():
    script = Path(__file__).with_name("slips.py")
    root = script.parents[2]
    checked = subprocess.run([sys.executable, "-m", "mypy", script], cwd=root, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("file", reference.PAGES)
def test_the_reference_pages_are_current(file):
    assert (reference.DOCS / file).read_text(encoding="utf-8") == reference.PAGES[file](), "run `make docs`"
