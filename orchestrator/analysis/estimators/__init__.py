"""Numbers from arrays and functions. These know nothing of trials or figures."""
