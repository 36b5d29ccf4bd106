"""Language models: data, windows, recipe and loss."""
