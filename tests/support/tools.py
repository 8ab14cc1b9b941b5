from stream_lfm.errors import UnavailableError
from stream_lfm.local.programs import conda_prefix
from tests.support.servers import missing


def conda_tool(program, package):
    """The path of a program from conda-forge, installed once into the user's cache."""
    try:
        return conda_prefix(package) / "bin" / program
    except UnavailableError as error:
        missing(str(error))
