"""Says where a prompt's tokens came from, and why the cache did not have more of them."""
