"""Observed rain: gauges and gridded products."""
