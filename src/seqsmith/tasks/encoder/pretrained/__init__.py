"""A pretrained encoder in the place of the one that is trained from scratch. See docs/pretrained.md."""
