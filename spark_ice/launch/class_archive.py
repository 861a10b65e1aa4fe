"""The JVM's class-data archive: Spark's classes, parsed and verified once, which a later start only maps into memory.

Each JVM notes the classes that it loads. A later start that finds many which the archive lacks has it built anew, in a
process of the lowest priority. So a machine that starts Spark only once builds nothing. An archive is only ever a
shortcut: when anything here fails, the JVM starts without it.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import uuid
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spark_ice.launch.installed import Java, Platform
from spark_ice.launch.jars import cache_folder

SWITCH = "SPARK_ICE_CLASS_ARCHIVE"
VARIABLE = "SPARK_SUBMIT_OPTS"
"""How the options reach the JVM without showing among Spark's settings."""
_RUN = uuid.uuid4().hex
_IMPORT_ROOT = Path(__file__).parents[2]
_KEPT = 4
"""How many sets of jars keep their archive."""
_GROWTH = 1.1
_OWN_CHOICE = re.compile(r"-Xshare|SharedArchiveFile|ArchiveClassesAtExit|DumpLoadedClassList|-XX:AOT")
_WHOLE_ENTRY = re.compile(r"^(@lambda-[^\n\0]+|[\w/$]+)(?: id: \d+)?\n", re.MULTILINE | re.ASCII)


@dataclass(frozen=True)
class ClassArchive:
    """The folder of one Java and one set of jars. An archive is named `<classes listed>-<its CRC>.jsa`."""

    folder: Path
    java: Path

    @classmethod
    def of(cls, java: Java, platform: Platform, settings: Mapping[str, str]) -> ClassArchive | None:
        """None if it is switched off or can't work, or if the user has made a choice of their own."""
        theirs = [value for key, value in settings.items() if key.endswith("JavaOptions")]
        theirs += [os.environ.get(name, "") for name in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")]
        if os.name != "posix" or os.environ.get(SWITCH) == "off":
            return None
        if os.environ.get(VARIABLE) or _OWN_CHOICE.search(" ".join(theirs)):
            return None
        if os.pathsep in str(cache_folder()):  # Java would read the path as a list of archives, and may not start
            return None
        if getattr(sys, "frozen", False) or not sys.executable:  # a bundled program would start itself as the builder
            return None
        added = map(Path, filter(None, settings.get("spark.driver.extraClassPath", "").split(os.pathsep)))
        stamps = repr([_stamp(file) for file in (java.program.resolve(), *added, *platform.jars())])
        return cls(cache_folder() / "classes" / hashlib.sha256(stamps.encode()).hexdigest()[:24], java.program)

    def java_options(self) -> str:
        """Tells a JVM to note its classes, and to use the archive if there is a sound one."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._notes_of_this_run().touch()
            options = [f"-XX:DumpLoadedClassList={self._notes_of_this_run()}"]
            if archive := self._sound_archive():
                # The JVM itself refuses an archive of other jars, and would say so on standard output.
                options += [f"-XX:SharedArchiveFile={archive}", "-Xshare:auto", "-Xlog:cds*=off,class+path=off"]
        except OSError:
            return ""
        return shlex.join(options)

    def catch_up(self, class_path: str) -> None:
        """Starts a build if earlier runs loaded many classes that the archive lacks. It may outlast this process."""
        with suppress(OSError):
            if self._is_behind(len(self._gather())):
                command = [sys.executable, "-m", __name__, str(self.folder), str(self.java), class_path]
                null = subprocess.DEVNULL
                # `-m` imports from the working folder first, so in the user's it would run a job named copy.py.
                builder = subprocess.Popen(command, cwd=_IMPORT_ROOT, stdin=null, stdout=null, stderr=null)
                threading.Thread(target=builder.wait, name="spark-ice-class-archive", daemon=True).start()

    def build(self, class_path: str) -> None:
        """Does nothing while another process builds. If Java refuses, the next try waits for more classes."""
        import fcntl

        with open(self.folder / "lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            count, partial = len(_entries([self._list])), self.folder / "partial"
            if not self._is_behind(count):
                return
            options = ["-Xshare:dump", f"-XX:SharedClassListFile={self._list}", f"-XX:SharedArchiveFile={partial}"]
            older = list(self._builds())
            if subprocess.run([self.java, *options, "-cp", class_path], cwd=self.folder).returncode == 0:
                partial.replace(self.folder / f"{count}-{_checksum(partial)}.jsa")
            else:
                (self.folder / f"{count}-refused").touch()
                older = [partial]
            for file in older:
                file.unlink(missing_ok=True)
        for unused in sorted(self.folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            shutil.rmtree(unused, ignore_errors=True)

    @property
    def _list(self) -> Path:
        return self.folder / "classes"

    def _notes_of_this_run(self) -> Path:
        return self.folder / f"{_RUN}.loaded"

    def _builds(self) -> Iterable[Path]:
        return (file for file in self.folder.iterdir() if re.fullmatch(r"\d+-(\w{8}\.jsa|refused)", file.name))

    def _is_behind(self, count: int) -> bool:
        return count > _GROWTH * max((int(file.name.split("-")[0]) for file in self._builds()), default=0)

    def _sound_archive(self) -> Path | None:
        """The JVM would run damaged bytes as its classes, so they are checked here."""
        for archive in self.folder.glob("*.jsa"):
            if archive.stem.endswith(f"-{_checksum(archive)}"):
                return archive
            archive.unlink(missing_ok=True)
        return None

    def _gather(self) -> list[str]:
        """Moves the notes of other runs into the list."""
        notes = [file for file in self.folder.glob("*.loaded") if file != self._notes_of_this_run()]
        entries = _entries([self._list, *notes])
        if notes:
            partial = self.folder / f"{_RUN}.gathered"
            partial.write_text("".join(f"{entry}\n" for entry in entries))
            partial.replace(self._list)
            for file in notes:
                file.unlink(missing_ok=True)
        return entries


def _entries(files: Iterable[Path]) -> list[str]:
    """Classes and lambdas, each once. Left out are a line that a killed JVM cut, and other loaders' classes."""
    texts = (file.read_text(errors="replace") for file in files if file.exists())
    return list(dict.fromkeys(entry for text in texts for entry in _WHOLE_ENTRY.findall(text)))


def _stamp(file: Path) -> tuple[object, ...]:
    return (str(file), file.stat().st_size, file.stat().st_mtime_ns) if os.path.isfile(file) else (str(file),)


def _checksum(file: Path) -> str:
    total = 0
    with open(file, "rb") as stream:
        while block := stream.read(2**20):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


if __name__ == "__main__":
    os.setpgrp()  # out of reach of Ctrl-C. In a session of its own, Linux would not mind its priority.
    os.nice(19)
    ClassArchive(Path(sys.argv[1]), Path(sys.argv[2])).build(sys.argv[3])
