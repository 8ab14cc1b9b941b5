"""The model: arrays in, arrays out. See docs/model.md."""
