"""The model file: its schema, and the converter from older formats."""
