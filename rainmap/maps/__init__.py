"""The output folder of `predict`."""
