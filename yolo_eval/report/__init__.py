"""What a run shows and writes: the table, files, plots and the HTML report."""
