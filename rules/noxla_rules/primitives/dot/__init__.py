"""Matrix products: float, boolean, integer, complex, ragged and block-scaled."""
