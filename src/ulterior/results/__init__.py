"""What a fit leaves behind: one immutable result, and how it is shown."""
