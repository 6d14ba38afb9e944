"""Tree figures, plots and the HTML report."""
