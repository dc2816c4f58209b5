"""The passes that every target shares. `noxla.compiler.get_passes` lists them in order."""
