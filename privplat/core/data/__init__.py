"""From a path to checked, decoded and split images, or stored vectors."""
