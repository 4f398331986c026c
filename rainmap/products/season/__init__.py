"""Rain totals, dry spells and the dates of the season, for pixels or stations."""
