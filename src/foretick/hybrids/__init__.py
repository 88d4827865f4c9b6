"""Hybrids: forecasters that are composed of other forecasters."""
