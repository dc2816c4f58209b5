"""Facts about values at export time: constants and ranges."""
