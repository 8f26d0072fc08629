"""Rules for volumes, resizing, boxes and patches."""
