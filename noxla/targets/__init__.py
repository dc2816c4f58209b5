"""The targets. Each is a package with its legal ops, kernel quirks, cost model, rules and passes."""
