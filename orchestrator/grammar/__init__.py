"""llguidance grammars that hold a reply to a schema or to the offered tools. No I/O."""
