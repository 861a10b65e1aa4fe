"""Finds spark-ice.toml and picks a profile from it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from spark_ice.common.options import public
from spark_ice.config.model import Settings
from spark_ice.config.profile import Profile
from spark_ice.config.toml import expand_variables, read_toml
from spark_ice.config.validation import config_error
from spark_ice.errors import ConfigError, UsageError
from spark_ice.names import suggestion

FILE_NAME = "spark-ice.toml"
FORMAT_VERSION = 1


class _File(Settings):
    version: int = FORMAT_VERSION
    default_profile: str | None = None
    # Left raw: only the chosen profile needs its variables set.
    profiles: dict[str, dict[str, Any]] = Field(default_factory=dict)


@public
def load_profile(
    name: str | Profile | None = None, *, warehouse: str | Path | None = None, path: str | Path | None = None
) -> Profile:
    """The profile to use. Nothing is created or committed.

    With `warehouse`, the embedded lake in that folder. Otherwise the profile `name`, else SPARK_ICE_PROFILE, else
    the file's default; with no file, the embedded lake in ./lake. The file is `path`, else SPARK_ICE_CONFIG, else
    spark-ice.toml in the working folder or in conf/.
    """
    if warehouse is not None:
        if name is not None or path is not None:
            raise UsageError("Give a profile or a warehouse folder, not both.")
        return Profile.embedded(warehouse)
    if isinstance(name, Profile):
        return name
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"A profile is a name or a Profile, not {name!r}. For a folder, pass warehouse=...")
    name = name or os.environ.get("SPARK_ICE_PROFILE") or None
    file = Path(path) if path is not None else find_config()
    if file is not None:
        return _from_file(file, name)
    if name is None:
        return Profile.embedded("lake")
    raise ConfigError(
        f"The profile {name!r} was asked for, but there is no {FILE_NAME} in {Path.cwd()} or its conf folder. "
        "Write one, or point SPARK_ICE_CONFIG at it. For a lake in a local folder, give that folder as warehouse."
    )


@public
def find_config() -> Path | None:
    """The configuration file in force, if there is one. It commits nothing."""
    if named := os.environ.get("SPARK_ICE_CONFIG"):
        path = Path(named).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        if not path.exists():
            raise ConfigError(f"SPARK_ICE_CONFIG points at {path}, which does not exist. Correct or unset it.")
        return path
    return next((path for path in (Path(FILE_NAME), Path("conf", FILE_NAME)) if os.path.lexists(path)), None)


def _from_file(path: Path, name: str | None) -> Profile:
    content = read_toml(path)
    if str(content.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise ConfigError(
            f"{path}: version: this release reads version = {FORMAT_VERSION}, not {content['version']!r}. "
            "Correct it, or upgrade spark-ice."
        )
    try:
        file = _File.model_validate(content)
    except ValidationError as error:
        raise config_error(error, path, _File) from None
    if not file.profiles:
        raise ConfigError(f"{path} has no profile. Add a table such as [profiles.dev.catalogs.lake].")
    name = name or expand_variables(file.default_profile, path, "default_profile")
    if not name and len(file.profiles) > 1 and "default" not in file.profiles:
        raise ConfigError(
            f"{path} has several profiles ({', '.join(file.profiles)}). "
            "Name one, set SPARK_ICE_PROFILE, or put default_profile at the top of the file."
        )
    name = name or ("default" if "default" in file.profiles else next(iter(file.profiles)))
    if name not in file.profiles:
        raise ConfigError(f"{path} has no profile {name!r}. {suggestion(name, file.profiles)}")
    values = expand_variables(file.profiles[name], path, f"profiles.{name}")
    try:
        return Profile.model_validate({**values, "name": name}, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise config_error(error, path, Profile, f"profiles.{name}") from None
