"""One trial: data, model, training loop and record. Knows nothing of grids or clusters."""
