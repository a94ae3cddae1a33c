"""AMD's MIGraphX."""
