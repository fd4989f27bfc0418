"""What every request passes on its way to a route: its path, its proxy, its key and its limits."""
