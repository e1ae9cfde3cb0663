"""`contract`: a sum of products over any indices, rewritten as blocks of a packed matrix product."""
