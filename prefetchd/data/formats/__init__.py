"""One strict reader for each format. It is given its files, and looks for nothing."""
