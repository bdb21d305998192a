"""Worlds whose states and actions can be listed."""
