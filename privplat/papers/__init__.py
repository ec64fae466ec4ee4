"""Published protocols, rerun and set beside the published figures."""
