"""Parts for writing plugins. The built-in plugins and third parties share them."""
