"""Writing files atomically and in chunks, and showing progress."""
