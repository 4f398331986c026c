"""Finished pictures of an output folder: one map, or an animation."""
