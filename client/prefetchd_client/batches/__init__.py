"""What the training loop gets: `Batch`, its assembly, and its move to a device."""
