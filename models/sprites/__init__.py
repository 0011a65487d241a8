"""sprites: a baseline for rigid images that are added up on a black background, such as SM-MNIST's digits.

It decomposes the context into sprites, samples their trajectories from a learned prior, and renders them. In tensor
suffixes L counts sprites. Positions and velocities are in pixels, x and then y.
"""
