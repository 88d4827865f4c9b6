"""The console summary, tables and HTML report of a comparison."""
