"""Trains a character model on Python's own reference manual for 20 seconds, then lets it write."""

from pydoc_data.topics import topics

import seqsmith

PROMPT = "The function "

model = seqsmith.train("lm", list(topics.values()), out="runs/demo", time=20, restart=True)
print(PROMPT + model.generate(PROMPT, length=600, temperature=0.7))
