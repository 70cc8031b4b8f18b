"""The libraries around torch, one module for each."""
