"""Finds the jars that a profile needs: those at hand first, then the cache, then a download."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from spark_ice.config import Jars, Profile
from spark_ice.config.model import scheme
from spark_ice.errors import ConfigError
from spark_ice.launch.installed import Platform, find_platform
from spark_ice.launch.jar_plan import Artifact, plan_jars
from spark_ice.launch.preflight import check_runtime_name

_log = logging.getLogger(__name__)
_VERSIONED = re.compile(r"(?:[a-z]+(?:\.[\w-]+?)+?_(?=[a-z]))?(.+?)-(\d+(?:\.\d+)+(?:[.-].+)?)\.jar")


def cache_folder() -> Path:
    """SPARK_ICE_CACHE, or spark-ice in the user's cache folder."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "spark-ice")
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("SPARK_ICE_CACHE") or usual)))


def resolve_jars(profile: Profile, platform: Platform | None = None) -> list[Path]:
    """The jars to add to Spark for this profile, downloading any that are not cached yet.

    Jars in Spark's own folder are left out. Once all are cached, this needs neither the network nor Java.
    """
    platform = platform or find_platform()
    given = _given_files(profile)
    in_folder = _folder_files(profile.jars.folder)
    installed = platform.jars()
    iceberg = _iceberg_version(profile, platform, [*given, *installed], in_folder)
    planned = plan_jars(profile, platform, iceberg)
    wanted = [each for each in planned if not _pick(each, [*given, *installed])]
    if profile.jars.folder:
        return _unique([*given, *_from_folder(wanted, profile.jars.folder, in_folder, installed)])
    found = _cached_jars([each for each in wanted if not each.transitive], profile.jars, platform)
    if packages := [each for each in wanted if each.transitive]:
        taken = {_parse(jar.name)[0] for jar in (*given, *installed, *found)} - {each.name for each in packages}
        found += [jar for jar in _cached_packages(packages, profile.jars, platform) if _parse(jar.name)[0] not in taken]
    return _unique([*given, *found])


def _given_files(profile: Profile) -> list[Path]:
    listed = [each.strip() for each in profile.spark.get("spark.jars", "").split(",") if each.strip()]
    local = [
        Path(re.sub("^file:(//)?", "", each)) for each in listed if scheme(each) in ("", "file") and "*" not in each
    ]
    files = [path.absolute() for path in (*profile.jars.files, *local)]
    for path in files:
        if not zipfile.is_zipfile(path):
            raise ConfigError(f"{path} is {'not a jar' if path.exists() else 'missing'}. Check the profile's jars.")
    return files


def _folder_files(folder: Path | None) -> list[Path]:
    if folder and not folder.is_dir():
        raise ConfigError(f"jars.folder is {folder}, which is not a folder. Check the path.")
    return sorted(folder.rglob("*.jar")) if folder else []


def _iceberg_version(profile: Profile, platform: Platform, loaded: list[Path], in_folder: list[Path]) -> str | None:
    """The version of a runtime that the user supplies, which the other Iceberg jars must then match."""
    raw = [
        each.strip() for key in ("spark.jars", "spark.jars.packages") for each in profile.spark.get(key, "").split(",")
    ]
    # A folder may serve several Sparks, so its other runtimes matter only if none fits.
    fitting = [jar for jar in in_folder if _parse(jar.name)[0] == platform.runtime]
    fitting.sort(key=lambda jar: _parse(jar.name)[1] != profile.jars.iceberg_version)
    offered = [*(jar.name for jar in (*loaded, *(fitting[:1] or in_folder))), *profile.jars.packages, *raw]
    for name in offered:
        check_runtime_name(name, platform.spark, platform.scala)
    pattern = re.compile(re.escape(platform.runtime) + r"[-:](\d.*?)(?:\.jar)?$")
    versions = sorted({found[1] for name in offered if (found := pattern.search(name))})
    if "iceberg_version" in profile.jars.model_fields_set:
        versions = sorted({*versions, profile.jars.iceberg_version})
    if len(versions) > 1:
        raise ConfigError(f"The profile and Spark's jars folder ask for Iceberg {' and '.join(versions)}. Keep one.")
    return versions[0] if versions else None


def _from_folder(wanted: list[Artifact], folder: Path, files: list[Path], installed: list[Path]) -> list[Path]:
    picked = {each: _pick(each, files) for each in wanted}
    if missing := [str(each) for each, jar in picked.items() if not (jar and zipfile.is_zipfile(jar))]:
        raise ConfigError(
            f"jars.folder ({folder}) lacks {', '.join(missing)}. On a machine with a network, and without jars.folder, "
            "`spark-ice conf --format jars` downloads and lists the files to copy."
        )
    jars = [jar for jar in picked.values() if jar]
    if any(each.transitive for each in wanted):  # Without the POMs, any other jar there may be a dependency.
        taken = {_parse(jar.name)[0] for jar in (*jars, *installed)}
        jars += [jar for jar in files if _parse(jar.name)[0] not in taken and "iceberg-spark" not in jar.name]
    return jars


def _pick(artifact: Artifact, files: Sequence[Path]) -> Path | None:
    named = [jar for jar in files if artifact.name in jar.name and _parse(jar.name)[0] == artifact.name]
    same = [jar for jar in named if f"{_parse(jar.name)[1]}-".startswith(f"{artifact.version}-")]
    return next(iter(same if same or artifact.exact else named), None)


def _parse(file_name: str) -> tuple[str, str]:
    """A jar's artifact and version. Spark's own cache puts "group_" before the name."""
    found = _VERSIONED.fullmatch(file_name)
    return (found[1], found[2]) if found else (file_name, "")


def _cached_jars(artifacts: list[Artifact], jars: Jars, platform: Platform) -> list[Path]:
    paths = {each: cache_folder() / "jars" / each.group / each.file_name for each in artifacts}
    if missing := [each for each, path in paths.items() if not zipfile.is_zipfile(path)]:
        _fetch(missing, jars, platform)
    return list(paths.values())


def _cached_packages(packages: list[Artifact], jars: Jars, platform: Platform) -> list[Path]:
    """Packages with their dependencies. A list in the cache remembers what they came to."""
    root = cache_folder() / "jars"
    listing = root / f"{hashlib.sha256(' '.join(sorted(map(str, packages))).encode()).hexdigest()[:24]}.txt"
    paths = [root / line for line in listing.read_text().split()] if listing.is_file() else []
    if not paths or not all(map(zipfile.is_zipfile, paths)):
        paths = _fetch(packages, jars, platform)
        with _scratch() as scratch:
            (scratch / "list").write_text("\n".join(path.relative_to(root).as_posix() for path in paths))
            os.replace(scratch / "list", listing)
    return paths


def _fetch(artifacts: list[Artifact], jars: Jars, platform: Platform) -> list[Path]:
    """Each process downloads on its own and renames whole files into place, so none ever sees half a jar."""
    from spark_ice.launch.ivy import download

    _log.info("Downloading %s into %s", ", ".join(map(str, artifacts)), cache_folder())
    stored = []
    with _scratch() as scratch:
        for file in download(artifacts, jars, platform, scratch):
            if not zipfile.is_zipfile(file):
                raise ConfigError(f"The download of {file.name} is not a jar. Check jars.repository, and any proxy.")
            stored.append(cache_folder() / "jars" / file.parent.name / file.name)
            stored[-1].parent.mkdir(parents=True, exist_ok=True)
            os.replace(file, stored[-1])
    return stored


@contextmanager
def _scratch() -> Iterator[Path]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="download-", dir=cache_folder()) as folder:
            yield Path(folder)
    except OSError as error:
        raise ConfigError(
            f"The jar cache {cache_folder()} can't be written: {error.strerror}. Point SPARK_ICE_CACHE elsewhere."
        ) from error


def _unique(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(paths))
