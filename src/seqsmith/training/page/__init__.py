"""A run folder's report.html: one file with no script, which asks for nothing else."""
