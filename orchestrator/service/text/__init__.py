"""Text generation: choose the template, render the prompt, plan the request and run it."""
