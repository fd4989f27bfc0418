"""llama-server's own routes, which editors and SillyTavern use."""
