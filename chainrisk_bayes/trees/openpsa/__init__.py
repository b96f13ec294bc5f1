"""The Open-PSA Model Exchange Format, read and written."""
