"""Base and tuned model on the same held-out cases: predictions, measures and a verdict."""
