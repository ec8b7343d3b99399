"""One reader for each format, and what the readers of tables share."""
