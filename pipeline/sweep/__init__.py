"""`framecast sweep`: a grid of runs on Ray Tune."""
