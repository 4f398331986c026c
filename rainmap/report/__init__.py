"""The page template and figure style."""
