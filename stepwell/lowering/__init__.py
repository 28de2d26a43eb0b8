"""The passes that take a module from the `nn` dialect down to loops. `pipeline` has their table."""
