"""The results of `rainmap check`."""
