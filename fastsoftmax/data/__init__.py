"""What a fit learns from: checked rows, and labels turned into class indices."""
