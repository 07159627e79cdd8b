"""From an image file to decoded pixels."""
