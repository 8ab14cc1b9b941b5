"""The `stream-lfm` command."""
