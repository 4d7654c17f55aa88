"""Input matrices and targets, and what is measured of them."""
