"""The network of format 1's warp models."""
