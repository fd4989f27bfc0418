"""Where a worker runs: on this machine, at an address, or on Ray."""
