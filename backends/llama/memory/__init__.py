"""How much memory a model takes on each device, where its layers go, and how its cache grows."""
