"""One small module for each named format. `seqsmith.data.detection` tells which one a file is in."""
