"""One self-contained HTML file from recordings and evaluations."""
