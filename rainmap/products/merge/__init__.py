"""Daily maps tied to gauges. See docs/merge.md."""
