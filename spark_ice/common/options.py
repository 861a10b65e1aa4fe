"""The one check of a public call's options, at run time. The call's own signature says which there are."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast, get_args

from typing_extensions import get_type_hints

from spark_ice.common.stopped import jvm_is_gone, lost_the_jvm
from spark_ice.errors import UnknownOption, UsageError, WrongCall
from spark_ice.names import nearest, suggestion

Public = TypeVar("Public", bound=Callable[..., Any])


def public(target: Public) -> Public:
    """Make a function, or the constructor and public methods of a class, refuse a wrong call with a UsageError.

    Further options are declared as `**options: Unpack[SomeTypedDict]`, which serves type checkers and this check alike.
    """
    if not inspect.isclass(target):
        return cast(Public, _checking(target))
    for name, member in list(vars(target).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod | staticmethod):
            setattr(target, name, type(member)(_checking(member.__func__)))
        elif inspect.isfunction(member):
            setattr(target, name, _checking(member))
    return cast(Public, target)


def require_options(call: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, known, "Its options are") if known else "It takes none."
            raise UnknownOption(f"{call} has no option {name!r}. {hint}", name, nearest(name, known))


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        near = nearest(value, [choice for choice in choices if isinstance(choice, str)])
        hint = f" Did you mean {near!r}?" if near else ""
        raise UsageError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")


def further_options(function: Callable[..., Any]) -> Any:
    """The TypedDict that a function's `**options` unpack; None if it has no such parameter."""
    function = inspect.unwrap(function)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            # Only this annotation is resolved: the others may name modules that are slow to import.
            holder = type("Holder", (), {"__annotations__": {"options": parameter.annotation}})
            return next(iter(get_args(get_type_hints(holder, function.__globals__)["options"])), None)
    return None


def _checking(function: Callable[..., Any]) -> Callable[..., Any]:
    call = function.__qualname__.removesuffix(".__init__")

    @functools.cache
    def accepted() -> tuple[inspect.Signature, tuple[str, ...]]:
        signature, further = inspect.signature(function), further_options(function)
        named = [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        known = (*named, *(further.__annotations__ if further else ()))
        return signature, tuple(name for name in dict.fromkeys(known) if name not in ("self", "cls"))

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        signature, known = accepted()
        require_options(call, options, known)
        try:
            signature.bind(*arguments, **options)
        except TypeError as wrong:
            raise WrongCall(f"{call}: {wrong}. It takes: {', '.join(known) or 'nothing'}.") from None
        try:
            return function(*arguments, **options)
        except Exception as failure:  # any use of a DataFrame calls the JVM, also outside the engine
            if lost_the_jvm(failure):
                raise jvm_is_gone() from failure
            raise

    return checked
