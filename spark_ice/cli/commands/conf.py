"""`spark-ice conf`: a profile in the formats of other programs."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from spark_ice.cli import options

if TYPE_CHECKING:
    from spark_ice.config import Profile


class Format(str, enum.Enum):
    SPARK_DEFAULTS = "spark-defaults"
    SUBMIT = "submit"
    PYICEBERG = "pyiceberg"
    KAFKA_CONNECT = "kafka-connect"
    JARS = "jars"


def register(app: typer.Typer) -> None:
    app.command()(conf)


def conf(
    profile: options.Profile = None,
    warehouse: options.Warehouse = None,
    form: Annotated[Format, typer.Option("--format", "-f", help="What to print.")] = Format.SPARK_DEFAULTS,
    catalog: Annotated[str | None, typer.Option(help="For pyiceberg and kafka-connect: this catalog alone.")] = None,
    packages: Annotated[bool, typer.Option("--packages", help="Name Spark's jars by Maven coordinates.")] = False,
    show_secrets: Annotated[bool, typer.Option("--show-secrets", help="Print passwords and keys.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a profile for spark-submit, PyIceberg or Kafka Connect."""
    from spark_ice.cli.output import print_json
    from spark_ice.config import load_profile
    from spark_ice.config.secrets import hide
    from spark_ice.config.toml import as_text
    from spark_ice.errors import UsageError

    if catalog and form not in (Format.PYICEBERG, Format.KAFKA_CONNECT):
        raise UsageError("--catalog goes with --format pyiceberg or kafka-connect. Spark gets all the catalogs.")
    if packages and form not in (Format.SPARK_DEFAULTS, Format.SUBMIT):
        raise UsageError("--packages goes with --format spark-defaults or submit.")
    masked = []

    def shown(settings: Mapping[str, str]) -> dict[str, str]:
        settings = {key: as_text(value) for key, value in settings.items()}
        result = settings if show_secrets else hide(settings)
        masked.append(result != settings)
        return result

    data, text = _render(load_profile(profile, warehouse=warehouse), form, catalog, packages, shown)
    if as_json:
        print_json(data)
    else:
        print(text)
    if any(masked):
        print("Secrets are shown as ***. Add --show-secrets for settings that work.", file=sys.stderr)


def _render(
    profile: Profile,
    form: Format,
    catalog: str | None,
    packages: bool,
    shown: Callable[[Mapping[str, str]], dict[str, str]],
) -> tuple[object, str]:
    """The result as data and as text."""
    from spark_ice.config import export, pyiceberg_properties
    from spark_ice.config.python_catalog import known_to_pyiceberg

    if form is Format.PYICEBERG:
        usable = [name for name, each in profile.catalogs.items() if known_to_pyiceberg(each) and not catalog]
        names = usable or [profile.catalog_name(catalog)]
        catalogs = {name: shown(pyiceberg_properties(profile, name)) for name in names}
        default = profile.default_catalog if profile.default_catalog in names else names[0]
        return {"default-catalog": default, "catalog": catalogs}, export.as_pyiceberg_yaml(catalogs, str(default))
    if form is Format.KAFKA_CONNECT:
        settings = shown(export.kafka_connect_settings(profile, catalog))
        return settings, export.as_properties(settings)
    from spark_ice.launch.export import exported_settings
    from spark_ice.launch.jars import resolve_jars

    if form is Format.JARS:
        jars = [str(jar) for jar in resolve_jars(profile)]
        return jars, "\n".join(jars)
    settings = shown(exported_settings(profile, packages=packages))
    return settings, export.as_submit_flags(settings) if form is Format.SUBMIT else export.as_properties(settings, " ")
