"""SDVI: stochastic interpolation of long gaps (Xu, Zhang, Belhumeur and Neumann)."""
