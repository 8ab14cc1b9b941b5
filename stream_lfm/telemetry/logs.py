"""Log lines on standard error, as text or as one JSON object each."""

import json
import logging
import sys
from datetime import UTC, datetime

from stream_lfm.settings.http import HttpSettings


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _StandardError(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # a progress bar swaps it while it is drawn
        super().emit(record)


def configure_logging(settings: HttpSettings) -> None:
    """Libraries are heard from warnings upward; stream-lfm from `log_level`."""
    handler = _StandardError()
    if settings.log_format == "json":
        handler.setFormatter(_JsonFormatter())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(
        handlers=[handler], level=max(level, logging.WARNING), format="%(message)s", force=True
    )
    logging.getLogger("stream_lfm").setLevel(level)
    # The client logs every failed attempt of an outage, which reaches the user as one error instead.
    logging.getLogger("kafka").propagate = False
    logging.captureWarnings(True)
