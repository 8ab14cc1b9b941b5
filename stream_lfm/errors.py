"""Errors whose message is written for the user; the CLI prints them without a traceback."""


class StreamLfmError(Exception):
    """The work failed for a reason the message explains."""


class UsageError(StreamLfmError, ValueError):
    """A setting or argument is wrong."""


class InputError(StreamLfmError, ValueError):
    """A file or event cannot be read."""


class UnavailableError(StreamLfmError):
    """Redis or Kafka cannot do the work now; the same call may succeed later."""


class StoreFullError(UnavailableError):
    """Redis has reached `maxmemory`."""


class GapError(StreamLfmError):
    """A batch starts beyond what the store has applied, so taking it would skip events."""


class RetrainRefusedError(StreamLfmError):
    """A new generation was not finite, or was clearly worse than the live one, which keeps serving."""
