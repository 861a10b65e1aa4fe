"""Lists what a program may use of the `spark_ice` that is imported. Run on a release, it prints that as JSON."""

import importlib
import importlib.util
import inspect
import json
import pkgutil
import sys

import typer.main

import spark_ice
from spark_ice.cli.main import build_app
from spark_ice.runner import kinds
from tests.api import surface

# In 8ce6b32 these calls handed their untyped `**options` on, so what they took is in another's signature.
STAGE, FOLLOW, STREAM = "wap:Stage", "derived.following:Options", "streaming.queries:Options"
HANDED_ON = {
    **dict.fromkeys(["Table.overwrite", "Table.overwrite_partitions", "Table.update", "Table.delete"], (STAGE,)),
    **dict.fromkeys(["Table.append", "Table.merge", "Table.wap", "Lake.wap"], (STAGE,)),
    **dict.fromkeys(["Table.replicate_to", "Table.summarize_to"], (FOLLOW,)),
    **dict.fromkeys(["Table.evolve", "Stage.evolve"], ("tables.evolution:requested",)),
    "Table.adopt": (STAGE, "wap.promotion:adopt"),
    "Table.consume": (STAGE, "derived.consuming:consume"),
    "Table.append_stream": (STREAM, "streaming:append_stream"),
    "Table.write_stream": (STREAM, "streaming:write_stream"),
    "Table.apply_changes": ("cdc:Rules", "streaming:run_batches"),
    "Table.apply_snapshot": ("cdc:Rules", "cdc:apply_snapshot"),
    "Table.maintain": ("maintenance:Policy",),
    "Table.verify": ("verify:verify",),
    "Lake.create_table": ("table:Table.create",),
    "Lake.sql": ("reflections:run_sql",),
    "Lake.explain": ("reflections:explain",),
    "Lake.accelerate": ("reflections:accelerate",),
}


def find(path):
    module, _, names = path.partition(":")
    thing = importlib.import_module(module)
    for name in names.split("."):
        thing = getattr(thing, name)
    return thing


def parameters(call):
    """`{name: [its place if it may be positional, whether it is required]}`."""
    if hasattr(call, "model_fields"):
        return {name: [None, field.is_required()] for name, field in call.model_fields.items()}
    listed = inspect.signature(call).parameters.values()
    return {
        item.name: [place if item.kind is item.POSITIONAL_OR_KEYWORD else None, item.default is item.empty]
        for place, item in enumerate(listed)
        if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
    }


def describe(paths):
    calls, names = {}, set()
    for path in paths:
        thing = find(path)
        if inspect.isclass(thing):
            names |= {f"{path}.{name}" for name in (*surface.members(thing), *surface.fields(thing))}
        if inspect.isclass(thing) and issubclass(thing, Exception):
            names |= {f"{path} is a {base.__name__}" for base in thing.__mro__}
        elif surface.is_ours(thing) and (inspect.isclass(thing) or inspect.isfunction(thing)):
            methods = (
                {f"{path}.{name}": getattr(thing, name) for name in surface.members(thing)}
                if inspect.isclass(thing)
                else {}
            )
            calls |= {key: parameters(call) for key, call in {path: thing, **methods}.items() if callable(call)}
    for kind in pkgutil.iter_modules(kinds.__path__):
        fields = find(f"{kinds.__name__}.{kind.name}:JOB").model_fields
        names |= {f"job {kind.name}: {field.alias or name}" for name, field in fields.items()}
    return {"calls": calls, "names": sorted(names | set(flags("spark-ice", typer.main.get_command(build_app()))))}


def flags(path, command):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-"))
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", child)


def keywords(path):
    thing = find(f"spark_ice.{path}")
    fields = list(surface.fields(thing)) if inspect.isclass(thing) else []
    return fields or [name for name, (place, _) in parameters(thing).items() if place is None]


if __name__ == "__main__":
    assert spark_ice.__file__.startswith(sys.argv[1])
    public = surface.public_names([module for module in surface.MODULES if importlib.util.find_spec(module)])
    paths = [f"{module}:{name}" for module, things in public.items() for name in things]
    clauses = vars(spark_ice.clauses).items()
    paths += [f"{spark_ice.clauses.__name__}:{name}" for name, thing in clauses if surface.is_ours(thing)]
    options = {call: [name for path in to for name in keywords(path)] for call, to in HANDED_ON.items()}
    print(json.dumps({"paths": paths, "options": options, **describe(paths)}))
