"""One module for each kind of analysis. Each returns `Findings`."""
