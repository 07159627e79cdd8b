"""What the daemon says about itself: status, the bottleneck and metrics."""
