"""Metric definitions, and the alert rules and dashboard that are built from them."""
