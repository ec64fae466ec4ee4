"""A file of vectors that was made elsewhere: all that it holds, joined to the dataset and made ready for attackers."""
