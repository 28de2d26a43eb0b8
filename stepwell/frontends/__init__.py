"""Readers of model files. Each frontend is a package with `import_model(path, options) -> Module`."""
