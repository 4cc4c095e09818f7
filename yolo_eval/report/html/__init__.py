"""report.html: one file that explains a result, and needs nothing else to open."""
