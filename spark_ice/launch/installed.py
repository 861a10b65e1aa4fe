"""What is installed: Spark, with its Scala and Hadoop, and Java. Found without starting Spark."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from spark_ice.errors import ConfigError

SUPPORTED_SPARK = ("3.5", "4.0", "4.1")
OLDEST_JAVA = 17
_PIP_CURE = "pip install 'pyspark>=3.5,<4.2'"
_JAVA_CURE = (
    "Install Java 17 or 21 (such as Temurin, or the package openjdk-17-jre-headless) and point JAVA_HOME at it."
)


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version: (3, 5, 1) for "3.5.1-amzn-0"."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def release_line(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


@dataclass(frozen=True)
class Platform:
    """A Spark installation. The versions decide which jars fit."""

    home: Path
    spark: str
    scala: str
    hadoop: str

    @property
    def runtime(self) -> str:
        """The Iceberg artifact made for this Spark."""
        return f"iceberg-spark-runtime-{release_line(self.spark)}_{self.scala}"

    @property
    def sdk_v1(self) -> bool:
        """Whether this Hadoop's S3A still uses version 1 of the AWS SDK."""
        return numbers(self.hadoop) < (3, 4)

    def jars(self) -> list[Path]:
        return sorted((self.home / "jars").glob("*.jar"))


@dataclass(frozen=True)
class Java:
    program: Path
    version: str


def check_spark_version(version: str) -> None:
    if release_line(version) not in SUPPORTED_SPARK:
        raise ConfigError(
            f"Spark {version} is not supported: Iceberg has runtimes for Spark {', '.join(SUPPORTED_SPARK)}. "
            f"Install one of those: {_PIP_CURE}"
        )


def find_platform() -> Platform:
    """The Spark that PySpark would start: SPARK_HOME's, or its own."""
    spec = importlib.util.find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise ConfigError(f"PySpark is not installed: {_PIP_CURE}")
    from pyspark import __version__ as version

    check_spark_version(version)
    package = Path(spec.origin).parent
    named = os.environ.get("SPARK_HOME")
    home = Path(named) if named else package if (package / "jars").is_dir() else package.parent.parent
    names = "\n".join(path.name for path in (home / "jars").glob("*.jar"))
    core = re.search(r"^spark-core_(2\.\d+)-(\d+\.\d+\.\d+)", names, re.MULTILINE)
    if not core:
        cure = "Correct or unset SPARK_HOME." if named else f"pyspark-client has none: {_PIP_CURE}"
        raise ConfigError(f"Spark's jars are not in {home / 'jars'}. {cure}")
    if release_line(core[2]) != release_line(version):
        raise ConfigError(
            f"SPARK_HOME ({home}) holds Spark {core[2]}, but Python has PySpark {version}. "
            f"Unset SPARK_HOME, or: pip install pyspark=={core[2]}"
        )
    hadoop = re.search(r"^hadoop-(?:client-api|common)-(\d+\.\d+\.\d+)", names, re.MULTILINE)
    return Platform(home, core[2], core[1], hadoop[1] if hadoop else "3.3.4" if core[2] < "4" else "3.4.1")


def find_java(platform: Platform) -> Java:
    """The Java that Spark would run on, if it will do."""
    home = os.environ.get("JAVA_HOME")
    program = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if program is None:
        where = f"JAVA_HOME is {home}, which has no bin/java" if home else "there is no java on PATH and no JAVA_HOME"
        raise ConfigError(f"Java was not found: {where}. {_JAVA_CURE}")
    version = _java_version(Path(program))
    major = numbers(version.removeprefix("1."))[0]
    if major < OLDEST_JAVA:
        raise ConfigError(
            f"{program} is Java {major} ({version}), but Java {OLDEST_JAVA} or later is needed. {_JAVA_CURE}"
        )
    if major >= 23 and numbers(platform.hadoop) < (3, 4, 3):
        raise ConfigError(f"{program} is Java {major}, too new for Spark {platform.spark}'s Hadoop. {_JAVA_CURE}")
    return Java(Path(program), version)


def _java_version(program: Path) -> str:
    # A JDK states its version in a file, which spares starting a JVM only to ask.
    release = program.resolve().parent.parent / "release"
    if release.is_file() and (found := re.search(r'^JAVA_VERSION="(\d.*)"', release.read_text(errors="replace"), re.M)):
        return found[1]
    try:
        run = subprocess.run([program, "-version"], capture_output=True, text=True, errors="replace", timeout=20)
        said = run.stderr + run.stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    if found := re.search(r'version "(\d[^"]*)"', said):
        return found[1]
    raise ConfigError(f"{program} does not work as Java. It said: {said.strip()[:300] or 'nothing'}\n{_JAVA_CURE}")
