"""The memory that a model takes on each device, where its layers go, and its context length."""
