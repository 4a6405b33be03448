"""From a table's cells to checked rows, and back."""
