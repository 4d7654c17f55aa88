"""The parts of the cross-validated searches. Start at `base.Search.fit`."""
