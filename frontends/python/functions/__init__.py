"""The functions of Python, `math` and NumPy that a kernel can call. `library` dispatches to them."""
