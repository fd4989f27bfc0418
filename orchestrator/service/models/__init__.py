"""The models themselves: what clients are told of them, and installing and removing them."""
