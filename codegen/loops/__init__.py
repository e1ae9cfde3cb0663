"""From a schedule tree to loops, through isl's AST builder."""
