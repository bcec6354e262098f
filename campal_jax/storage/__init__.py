"""Files: atomic writes, formats and migrations."""
