"""How the columns of a state move, on plain numbers: what is learned of them from logged steps."""
