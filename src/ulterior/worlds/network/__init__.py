"""Road networks, where a state is a link and an action is a turn."""
