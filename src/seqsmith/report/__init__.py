"""report.html, the page that tells how a run went."""
