"""Models for tests: puppets, miniatures and small real ones."""
