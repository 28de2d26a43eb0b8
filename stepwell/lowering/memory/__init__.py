"""Decides where each tensor lives."""
