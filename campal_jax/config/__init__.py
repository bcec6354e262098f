"""ml_collections configs: the recipes, and reading a config from the command line."""
