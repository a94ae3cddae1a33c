"""Passes that detect causal and sliding-window masks, and fuse attention into one kernel."""
