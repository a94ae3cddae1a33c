"""Takes a model through the front end, the passes and the back end."""
