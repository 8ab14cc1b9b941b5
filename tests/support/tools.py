import shutil
import subprocess

from stream_lfm.errors import UnavailableError
from stream_lfm.local.address import HOST
from stream_lfm.local.programs import conda_prefix
from tests.support.servers import missing


def conda_tool(program, package):
    """The path of a program from conda-forge, installed once into the user's cache."""
    try:
        return conda_prefix(package) / "bin" / program
    except UnavailableError as error:
        missing(str(error))


def certificate(folder, name, *options):
    """A self-signed certificate for the loopback address, and its key."""
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2", "-subj", f"/CN={name}"]
    request += ["-addext", f"subjectAltName=IP:{HOST}", "-out", cert, "-keyout", key, *options]
    subprocess.run(request, check=True, capture_output=True)
    return cert, key
