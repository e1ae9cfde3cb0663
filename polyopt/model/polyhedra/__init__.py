"""The bridge to isl: expressions as sets and maps, and the answers of isl that need checking."""
