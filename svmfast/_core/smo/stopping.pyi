HOPELESS: float
