"""Whether a recipe fits its GPUs, worked out from the model's config alone."""
