"""Go templates: the interpreter, and the data that LocalAI gives them."""
