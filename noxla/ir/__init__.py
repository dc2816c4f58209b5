"""The graph, the builder that applies rules to it, and the legality check."""
