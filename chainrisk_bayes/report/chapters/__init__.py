"""The report's chapters, as blocks of text, tables and pictures."""
