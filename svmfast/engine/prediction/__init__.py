"""Fitted kernel models: their scores, classes and probabilities."""
