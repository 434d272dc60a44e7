"""Path forecasts: K weighted futures for each person in a scene, in NumPy.

Points are complex numbers, x + iy, in metres; NaN is a missing point. From the bottom up:
situations, features, then the two forecasters (constant_velocity, network), and trails, which stores live frames.
"""
