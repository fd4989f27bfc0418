"""A worker on another machine fetches the model files that it lacks from its controller."""
