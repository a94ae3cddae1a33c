"""The widgets that several views share."""
