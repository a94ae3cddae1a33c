"""Graph passes, one to a file. `pipeline` lists them; `manager` runs and records them."""
