"""Reading and validating recipes, and the shipped recipe files."""
