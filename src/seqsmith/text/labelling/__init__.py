"""The data, features and metrics of taggers, segmenters, classifiers and rankers."""
