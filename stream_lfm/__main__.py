"""`python -m stream_lfm` is `stream-lfm`."""

from stream_lfm.cli.main import main

if __name__ == "__main__":
    main()
