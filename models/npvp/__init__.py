"""NPVP (Ye and Bilodeau, 2023): a frame autoencoder and a neural-process predictor."""
