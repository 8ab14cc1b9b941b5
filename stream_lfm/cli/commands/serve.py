from contextlib import suppress

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.errors import UnavailableError


@command("host", "port", "workers", "api_key", "read_api_key", "cors_origins", "log_format", kafka="optional")
def serve(call: Call) -> None:
    """Run the HTTP API and the dashboard.

    Events that are posted go to Kafka where it is set, and otherwise straight to Redis.
    """
    from stream_lfm.http.server import serving, supervise
    from stream_lfm.store.store import Store
    from stream_lfm.telemetry.access import listen, url_of

    def announce(url: str) -> None:
        call.result(
            {"url": url}, lambda: print(f"Dashboard at {url}/, API reference at {url}/docs", flush=True)
        )

    settings = call.settings
    with listen(settings, settings.port) as listener:
        with suppress(UnavailableError):  # wrong settings stop the start; an outage is waited out
            Store.open(settings, create=False).close()
        if settings.workers > 1:
            announce(url_of(listener))
            supervise(settings, listener)
            return
        with stop_on_signal() as stop, serving(settings, listener) as url:
            announce(url)
            stop.wait()
