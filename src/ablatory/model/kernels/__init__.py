"""What makes the same arithmetic faster."""
