"""What a request does to the residual stream and reads from it, alike on every engine."""
