"""Released names that have no counterpart any more, as thin adapters over the code of today."""
