"""What the tagger, the segmenter, the classifier and the ranker share: features and an encoder."""
