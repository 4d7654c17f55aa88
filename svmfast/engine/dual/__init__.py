"""Plans and solves the dual problems of a kernel model."""
