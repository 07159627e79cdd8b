"""Five reported failures of data loading, each as a small training program."""
