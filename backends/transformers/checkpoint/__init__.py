"""A Hugging Face checkpoint's files: where they are, and what they say about the model."""
