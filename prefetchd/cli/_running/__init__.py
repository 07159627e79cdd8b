"""What `prefetchd run` does once its arguments are parsed."""
