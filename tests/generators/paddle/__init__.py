"""The cases that Paddle exports, with one module for each family of ops."""
