"""What happens to a program once it is compiled: inputs, verification and timing."""
