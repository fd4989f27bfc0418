"""Reading picture files, for any engine."""
