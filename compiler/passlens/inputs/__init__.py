"""The example inputs that a model is planned, verified and timed on."""
