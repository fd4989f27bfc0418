"""From measurements to figures, tables and charts."""
