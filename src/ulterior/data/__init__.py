"""Tables as people save them, turned into checked labels and numbers."""
