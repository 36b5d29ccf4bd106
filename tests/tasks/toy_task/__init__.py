"""A seventh task, as small as one can be: it gives a text the sum of its bytes' learnt values."""
