"""Sight and hearing, through llama.cpp's `mtmd` library."""
