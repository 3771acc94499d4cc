"""A trained model: its predictions, its file, its exports and its summary."""
