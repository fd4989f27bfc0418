"""Where models are listed: gallery indexes and the Hugging Face hub."""
