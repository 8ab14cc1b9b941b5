"""The public data sets that accuracy is measured on."""

from pathlib import Path

from stream_lfm.evaluate.dataset import Dataset, Log, read_logs
from stream_lfm.files.reader import EventFile
from stream_lfm.settings import Settings

DATA_SETS = {
    "ml-latest-small": ("ratings.csv", "ratings"),
    "movietweetings-100k": ("ratings.dat", "ratings"),
    "online-retail": ("online-retail.csv.gz", "implicit"),
}


def read_data_set(folder: Path, name: str) -> tuple[Dataset, Log]:
    file_name, feedback = DATA_SETS[name]
    with EventFile(folder / name / file_name, Settings(), feedback) as file:
        dataset, (log,) = read_logs(feedback, file.batches())
    return dataset, log
