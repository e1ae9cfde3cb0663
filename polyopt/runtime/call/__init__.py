"""The call boundary: binding arguments, testing a call's conditions, and raising its errors."""
