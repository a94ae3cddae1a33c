"""Turns a decoder with past and present tensors into padded graphs that write a KV cache in place."""
