"""Passes from tensor ops to tensor ops. They know nothing of the target."""
