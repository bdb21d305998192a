"""Networks on which each trip plans for itself: link size, features of the destination, and nests."""
