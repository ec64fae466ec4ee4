"""A release that was made elsewhere: all that its files hold, joined to the dataset and made ready for attackers."""
