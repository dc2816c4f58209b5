"""Code that rules and passes share. It registers no rule."""
