"""Get data sets, and check them."""
