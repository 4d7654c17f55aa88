"""The scikit-learn interface: check the input, call the engine, name the results."""
