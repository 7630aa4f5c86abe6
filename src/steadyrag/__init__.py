"""Fine-tune a language model to fall back on its own memory when retrieval is noisy, and measure whether it does."""
