"""Applying a model to every pixel of a region."""
