from stream_lfm.http.monitor import monitored

__all__ = ["monitored"]
