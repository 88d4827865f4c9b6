"""Renders results as console output, tables, figures and the HTML report. It computes no forecast."""
