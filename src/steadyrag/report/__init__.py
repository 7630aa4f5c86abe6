"""Results as people read them: a table for the terminal, a page with plots, and a sheet of changed answers."""
