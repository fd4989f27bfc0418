"""What the servers are asked to do, and the texts for it."""
