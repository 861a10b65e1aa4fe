"""Takes one of the kit's guards out of a process of the torture run, to show that the run then fails."""

from dataclasses import replace
from pkgutil import resolve_name


def _patch(owner, name, change):
    """`change` gets the original, so a guard that was renamed is an error here and not a run that passes."""
    owner = resolve_name(f"spark_ice.{owner}")
    setattr(owner, name, change(getattr(owner, name)))


def _always(value):
    return lambda _: lambda *_, **__: value


def fence():
    """A stage no longer asks, as it commits, whether another copy has published the same work."""
    _patch("wap.publisher:Publisher", "_done_elsewhere", _always(None))


def views():
    """A view's catch-up no longer checks that the view is still at the position from which it read the changes."""

    def forced(original):
        return lambda self, target: replace(at := original(self, target), force=at.force or self.kind == "view")

    def unchecked(original):
        return lambda self, *arguments: None if self.kind == "view" else original(self, *arguments)

    def following(original):
        return lambda *a, **named: original(*a, **named | ({"on_conflict": "retry"} if named["position"].force else {}))

    _patch("derived.catch_up:CatchUp", "_require_same", unchecked)
    _patch("derived.catch_up:CatchUp", "_position", forced)
    _patch("derived.catch_up", "write_once", following)


def cache():
    """The server no longer asks whether a cached result's tables have changed."""
    _patch("serving.cache:ResultCache", "_holds", _always(True))


def reflections():
    """A reflection that is behind its tables is taken for a fresh one."""
    _patch("reflections.candidate:Candidate", "_changed_rows", _always(None))
    _patch("reflections.on_views.answering", "has_rows_of", _always(True))


def erasure():
    """Change data capture no longer leaves out the events of erased keys."""
    _patch("cdc.erased", "admitted", lambda _: lambda table, state, layout, events: (events, 0))


def undo():
    """An undo no longer refuses to take back a row that a later commit has changed."""

    def lenient(original):
        return lambda error, *a, **named: (
            "false" if error.__name__ == "PublishConflict" else original(error, *a, **named)
        )

    _patch("wap.row_delta", "raise_sql", lenient)


GUARDS = {guard.__name__: guard for guard in (fence, views, cache, reflections, erasure, undo)}


def switch_off(names):
    for name in names or ():
        GUARDS[name]()
