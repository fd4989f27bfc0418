"""Tool calls as the `function` block of a LocalAI YAML describes them."""
