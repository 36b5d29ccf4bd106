"""Trains taggers, segmenters, classifiers and rankers."""
