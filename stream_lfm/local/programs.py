"""Find the programs that the local servers need: on PATH, or else installed once into the user's cache."""

import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from platformdirs import user_cache_path

from stream_lfm.errors import UnavailableError
from stream_lfm.local.locks import exclusive

KAFKA_VERSION = "4.3.2"
_CONDA_REDIS = ("valkey-server=9.1",)
_CONDA_JAVA = ("openjdk=21", "maven=3.9")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_KAFKA_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5",
)
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>stream-lfm</groupId><artifactId>local-kafka</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>
"""
_COORDINATES = ("groupId", "artifactId", "version", "classifier")
_PEM_TO_TRUST_STORE = """import java.io.*;
class Trust {
  public static void main(String[] paths) throws Exception {
    var store = java.security.KeyStore.getInstance("JKS");
    store.load(null, null);
    var reader = java.security.cert.CertificateFactory.getInstance("X.509");
    for (var certificate : reader.generateCertificates(new FileInputStream(paths[0])))
      store.setCertificateEntry("ca" + store.size(), certificate);
    try (var out = new FileOutputStream(paths[1])) { store.store(out, new char[0]); }
  }
}
"""

log = logging.getLogger(__name__)


@cache
def redis_program() -> Path:
    for name in ("redis-server", "valkey-server"):
        if found := _on_path(name, r" v=(\d+)", oldest=7):
            return found
    return conda_prefix(*_CONDA_REDIS) / "bin" / "valkey-server"


@cache
def java_program() -> Path:
    return _system_java() or _conda_java_home() / "bin" / "java"


def kafka_jars(version: str = KAFKA_VERSION, artifacts: Sequence[str] = _KAFKA_ARTIFACTS) -> Path:
    """A folder in the user's cache with these Maven artifacts, GROUP:NAME:VERSION[:CLASSIFIER]."""
    return _installed(f"kafka-{version}", partial(_fetch_kafka, version, artifacts)) / "libs"


def conda_prefix(*packages: str) -> Path:
    """A folder in the user's cache with these conda-forge packages installed."""
    return _installed("-".join(packages).replace("=", "-"), partial(_install_from_conda, packages))


def run_tool(command: list[str], folder: Path, failure: str, env: dict[str, str] | None = None) -> None:
    """Run a set-up step; if it fails, say so in one line and keep its output in the folder."""
    output = folder / "setup.log"
    with output.open("w") as file:
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    if done.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KeyboardInterrupt
    if done.returncode:
        raise UnavailableError(f"{failure} (see {output})")


def _system_java() -> Path | None:
    return _on_path("java", r"^\w+ (\d+)", oldest=17)


def _conda_java_home() -> Path:
    return conda_prefix(*_CONDA_JAVA) / "lib" / "jvm"


def _on_path(name: str, major_version: str, oldest: int) -> Path | None:
    if path := shutil.which(name):
        found = re.search(
            major_version, subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        )
        if found and int(found[1]) >= oldest:
            return Path(path).absolute()
    return None


def _cache() -> Path:
    return user_cache_path("stream-lfm", ensure_exists=True)


def _installed(name: str, install: Callable[[Path], None]) -> Path:
    folder = _cache() / name
    finished = folder / ".finished"
    with exclusive(_cache() / f"{name}.lock"):
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            finished.touch()
    return folder


def _install_from_conda(packages: tuple[str, ...], prefix: Path) -> None:
    import asyncio

    import rattler

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=_cache() / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=_cache() / "conda-packages", show_progress=False)

    names = " and ".join(packages)
    log.info("Installing %s from conda-forge into %s (first run only)", names, _cache())
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise UnavailableError(f"could not install {names} from conda-forge: {cause}") from error


def _fetch_kafka(version: str, artifacts: Sequence[str], folder: Path) -> None:
    maven, env = shutil.which("mvn"), dict(os.environ)
    if not maven or not _system_java():
        maven, env["JAVA_HOME"] = str(conda_prefix(*_CONDA_JAVA) / "bin" / "mvn"), str(_conda_java_home())
        env["MAVEN_OPTS"] = " ".join([*_trust_options(folder), env.get("MAVEN_OPTS", "")])
    log.info("Fetching Apache Kafka %s with Maven into %s (first run only)", version, _cache())
    (folder / "pom.xml").write_text(_POM.format("".join(map(_dependency, artifacts))))
    options = ["--batch-mode", "--strict-checksums", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
    # Maven's own repository is in the account's home, which a container's user may not have.
    repository = folder / "repository"
    options.append(f"-Dmaven.repo.local={repository}")
    run_tool([maven, *options, _COPY_JARS], folder, f"Maven could not fetch Kafka {version}", env)
    shutil.rmtree(repository)


def _dependency(artifact: str) -> str:
    parts = zip(_COORDINATES, artifact.split(":"), strict=False)
    return "<dependency>" + "".join(f"<{tag}>{text}</{tag}>" for tag, text in parts) + "</dependency>"


def _trust_options(folder: Path) -> list[str]:
    """conda-forge's Java brings its own list of authorities, without a company proxy's; use the machine's."""
    import ssl

    if not (authorities := ssl.get_default_verify_paths().cafile):
        return []
    (folder / "Trust.java").write_text(_PEM_TO_TRUST_STORE)
    command = [str(java_program()), "Trust.java", authorities, "trust.jks"]
    run_tool(command, folder, f"Java could not read the certificates in {authorities}")
    return ["-Djavax.net.ssl.trustStore=trust.jks"]
