"""What a fit leaves behind: one immutable result, how it is shown, and its file."""
