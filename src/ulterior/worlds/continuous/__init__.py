"""Logs whose states are measurements. Values are smooth functions, and what follows an action is regressed."""
