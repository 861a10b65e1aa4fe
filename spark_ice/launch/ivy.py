"""Downloads artifacts with the Ivy that Spark ships."""

from __future__ import annotations

import os
import re
import subprocess
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from xml.sax.saxutils import quoteattr

from spark_ice.config import Jars, redact
from spark_ice.config.connectivity import unreachable
from spark_ice.errors import ConfigError, ServiceError, SparkIceError
from spark_ice.launch.installed import Platform, find_java
from spark_ice.launch.jar_plan import Artifact

# What Spark supplies itself. A second copy ahead of it on the classpath would break it.
_SUPPLIED = (
    ("org.scala-lang", ".*"),
    ("org.slf4j", ".*"),
    ("org.apache.logging.log4j", ".*"),
    ("org.apache.hadoop", "hadoop-(client.*|common|annotations|auth)"),
    ("org.apache.spark", "spark-(core|sql|catalyst|tags|streaming)_.*"),
)
_FAILED_TO_CONNECT = re.compile(
    r"Host \S+ not found|unknown host|Connection refused|timed out|Network is unreachable|No route to host|PKIX"
    r"|Server access error",
    re.IGNORECASE,
)


def download(artifacts: Sequence[Artifact], jars: Jars, platform: Platform, folder: Path) -> list[Path]:
    """Fetches into an empty folder, and returns the files as `.../group/name-version.jar`.

    Dependencies come too if the first artifact is transitive.
    """
    ivy = next((jar for jar in platform.jars() if re.fullmatch(r"ivy-\d.*", jar.name)), None)
    if ivy is None:
        raise ConfigError(f"Spark in {platform.home} has no Ivy to download jars with. Set jars.folder in the profile.")
    if jars.repository and (problem := unreachable(jars.repository)):
        raise _out_of_reach(", ".join(map(str, artifacts)), jars.repository, problem)
    (folder / "settings.xml").write_text(_settings(jars, artifacts[0].transitive), encoding="utf-8")
    (folder / "ivy.xml").write_text(_module(artifacts), encoding="utf-8")
    command = [str(find_java(platform).program), "-XX:TieredStopAtLevel=1", *_proxy_options(), "-jar", str(ivy)]
    command += ["-settings", "settings.xml", "-ivy", "ivy.xml", "-cache", "ivy", "-types", "jar", "bundle"]
    command += ["-retrieve", "out/[organisation]/[artifact]-[revision](-[classifier]).[ext]"]
    # The password goes by the environment, to stay out of files and process lists.
    environment = {**os.environ, "SPARK_ICE_REPOSITORY_PASSWORD": jars.repository_password or ""}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if run.returncode != 0:
        raise _failure(artifacts, jars, run.stdout + run.stderr)
    return sorted((folder / "out").glob("*/*.jar"))


def _settings(jars: Jars, transitive: bool) -> str:
    root = f"root={quoteattr(jars.repository)}" if jars.repository else ""  # Ivy's own default is Central.
    login = ""
    if jars.repository and jars.repository_user:
        host, realm = urlsplit(jars.repository).hostname or "", _realm(jars.repository)
        login = (
            f"<credentials host={quoteattr(host)} realm={quoteattr(realm)} username={quoteattr(jars.repository_user)} "
            'passwd="${env.SPARK_ICE_REPOSITORY_PASSWORD}"/>'
        )
    return f"""<ivysettings>
      <properties environment="env"/><settings defaultResolver="maven"/>{login}
      <timeout-constraints>
        <timeout-constraint name="short" connectionTimeout="6000" readTimeout="60000"/>
      </timeout-constraints>
      <resolvers>
        <ibiblio name="maven" m2compatible="true" usepoms="{str(transitive).lower()}" timeoutConstraint="short" {root}/>
      </resolvers>
    </ivysettings>"""


def _realm(repository: str) -> str:
    """Ivy sends a login only to the realm that it was told of, so ask the repository for its name."""
    try:
        urllib.request.urlopen(f"{repository.rstrip('/')}/org/apache/iceberg/maven-metadata.xml", timeout=6).close()
    except urllib.error.HTTPError as refusal:
        with refusal:
            if found := re.search(r'realm="([^"]*)"', refusal.headers.get("WWW-Authenticate", "")):
                return found[1]
    except OSError:
        pass  # Ivy will meet the same fault, and report it.
    return ""


def _module(artifacts: Sequence[Artifact]) -> str:
    lines = []
    for each in artifacts:
        classifier = f'm:classifier="{each.classifier}"' if each.classifier else ""
        only_jar = "" if each.transitive else f'<artifact name="{each.name}" type="jar" {classifier}/>'
        lines.append(
            f'<dependency org="{each.group}" name="{each.name}" rev="{each.version}" conf="default->default">'
            f"{only_jar}</dependency>"
        )
    if artifacts[0].transitive:
        lines += [f'<exclude org="{group}" module="{name}" matcher="regexp"/>' for group, name in _SUPPLIED]
    return (
        '<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">'
        f'<info organisation="spark-ice" module="jars"/><dependencies>{"".join(lines)}</dependencies></ivy-module>'
    )


def _proxy_options() -> list[str]:
    """Java ignores the proxy variables that other programs follow."""
    proxies = urllib.request.getproxies_environment()
    options = []
    for protocol in ("http", "https"):
        if (proxy := urlsplit(proxies.get(protocol, ""))).hostname:
            options += [f"-D{protocol}.proxyHost={proxy.hostname}", f"-D{protocol}.proxyPort={proxy.port or 80}"]
    if options and proxies.get("no"):
        hosts = (re.sub(r"^\.", "*.", host.strip()) for host in proxies["no"].split(","))
        options.append(f"-Dhttp.nonProxyHosts={'|'.join(hosts)}")
    return options


def _failure(artifacts: Sequence[Artifact], jars: Jars, log: str) -> SparkIceError:
    source = jars.repository or "Maven Central"
    named = {f"{g}:{n}:{v}" for g, n, v in re.findall(r":: ([\w.-]+)#([\w.-]+);([\w.-]+)(?:: |!)", log)}
    wanted = ", ".join(sorted(named) or map(str, artifacts))
    if problem := next((line for line in log.splitlines() if _FAILED_TO_CONNECT.search(line)), None):
        return _out_of_reach(wanted, source, problem)
    detail = "" if "not found" in log else "\n" + redact("\n".join(log.strip().splitlines()[-12:]))
    login = ", and jars.repository_user and jars.repository_password" if jars.repository else ""
    return ConfigError(f"{source} did not deliver {wanted}. Check the name and version{login}.{detail}")


def _out_of_reach(wanted: str, source: str, problem: str) -> ServiceError:
    return ServiceError(
        f"{wanted} could not be downloaded, because {source} can't be reached: {redact(problem.strip())}. "
        "On a closed network, set jars.repository or jars.folder in the profile."
    )
