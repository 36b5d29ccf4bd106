"""Taggers, segmenters, classifiers and rankers, which share one network."""
