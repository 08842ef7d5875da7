"""Each benchmark's rules for turning detections into metrics."""
