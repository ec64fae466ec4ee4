"""What a setting's results come to, in plain words. The terminal, JSON, dashboard and report all show this."""
