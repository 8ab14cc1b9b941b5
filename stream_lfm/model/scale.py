from stream_lfm.model.params import Scale

__all__ = ["Scale"]
