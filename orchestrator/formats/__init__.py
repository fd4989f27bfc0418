"""Chat formats: each model family's reasoning tags and call syntax, with their parsers. No I/O."""
