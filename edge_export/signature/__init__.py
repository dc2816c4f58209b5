"""A function's inputs and outputs: their names, types and example values."""
