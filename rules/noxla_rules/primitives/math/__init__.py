"""Elementary and special functions of floats and complex numbers, and the bit patterns of floats."""
