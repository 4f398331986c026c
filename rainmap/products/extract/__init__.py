"""Tables of rain at points and over polygons."""
