"""Token generation: a decoder whose KV cache stays on the device, and the sequences that run on it."""
