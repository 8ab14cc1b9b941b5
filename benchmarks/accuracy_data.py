"""The public data sets that accuracy is measured on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv

from stream_lfm.evaluate.dataset import Dataset, Log, read_logs
from stream_lfm.events.batch import ItemDetails
from stream_lfm.files.options import FileOptions
from stream_lfm.files.reader import EventFile
from stream_lfm.settings import Settings


class DataFiles(NamedTuple):
    events: str
    items: str | None
    feedback: str
    split: str = "stream"


DATA_SETS = {
    "ml-latest-small": DataFiles("ratings.csv", "movies.csv", "ratings"),
    "movietweetings-100k": DataFiles("ratings.dat", "movies.dat", "ratings"),
    "online-retail": DataFiles("online-retail.csv.gz", None, "implicit"),
    "yoochoose-100k": DataFiles("events.csv.gz", None, "implicit"),
    "globo": DataFiles("events.csv.gz", "items.csv.gz", "implicit"),
    "trivago": DataFiles("events.csv.gz", "items.csv.gz", "implicit"),
    "amazon-beauty": DataFiles("sequences.csv.gz", "items.csv.gz", "implicit", "last"),
}


def read_data_set(folder: Path, name: str) -> tuple[Dataset, Log]:
    files, settings = DATA_SETS[name], Settings()
    catalog = []
    if files.items:
        with EventFile(
            folder / name / files.items, settings, "ratings", FileOptions(), catalogue=True
        ) as file:
            catalog = list(file.batches())
    with EventFile(folder / name / files.events, settings, files.feedback) as file:
        dataset, (log,) = read_logs(files.feedback, file.batches(), catalog=catalog)
    if name == "online-retail":
        titles = _descriptions(folder / name / files.events)
        catalog = {item: ItemDetails(titles.get(code)) for item, code in enumerate(dataset.item_ids)}
        return dataset._replace(catalog=catalog), log.take(np.flatnonzero(log.value > 0))
    return dataset, log


def _descriptions(orders: Path) -> dict[str, str]:
    """From lines that name a customer, as the others hold stock-keepers' remarks."""
    columns = ["StockCode", "Description", "CustomerID"]
    options = pyarrow.csv.ConvertOptions(include_columns=columns, column_types={"StockCode": "string"})
    table = pyarrow.csv.read_csv(orders, convert_options=options).drop_null()
    return dict(zip(table["StockCode"].to_pylist(), table["Description"].to_pylist(), strict=True))
