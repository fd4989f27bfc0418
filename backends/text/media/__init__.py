"""Pictures and sound in a prompt, for any engine that can encode them."""
