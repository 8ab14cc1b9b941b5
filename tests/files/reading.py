import gzip

from stream_lfm.files.options import FileOptions
from stream_lfm.files.reader import EventFile
from stream_lfm.maintain.fingerprint import EarlierFiles
from stream_lfm.settings.fields import FieldSettings
from tests.support.batches import rows_of

NOW = 1_650_000_000_000_000


def opened(source, feedback="ratings", settings=None, catalogue=False, **options):
    return EventFile(
        source,
        settings or FieldSettings(),
        feedback,
        FileOptions(**options),
        catalogue=catalogue,
        marks=EarlierFiles().fingerprint,
    )


def read(source, *arguments, **options):
    """The good rows, and the line and reason of the first bad ones."""
    with opened(source, *arguments, **options) as file:
        return [row for batch in file.batches(NOW) for row in rows_of(batch)], file.bad_rows.describe()


def saved(folder, content, name="data", compress=False):
    data = content.encode() if isinstance(content, str) else content
    path = folder / name
    path.write_bytes(gzip.compress(data) if compress else data)
    return path
