"""Studies, the spelling of plugins, and the registry that finds them."""
