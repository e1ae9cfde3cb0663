"""NumPy's rules, written once for `@kernel` and for compute definitions.

These modules work on types, expressions and plain integers, and write no statements. They raise `SourceError`
without a location, which the front end adds.
"""
