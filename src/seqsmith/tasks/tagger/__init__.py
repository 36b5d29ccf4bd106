"""Tags each word or character, and finds entities."""
