"""Reads and writes at computed indices: gather, scatter and dynamic slices."""
