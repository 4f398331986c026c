"""What is made from maps: seasons, tables and pictures."""
