"""The demo: the whole system on throwaway data, with a stream playing through it."""
