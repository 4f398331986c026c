"""Rain gauge records, from files as people have them."""
