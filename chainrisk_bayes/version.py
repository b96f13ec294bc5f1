"""The release number, which builds and saved results both read."""

__version__ = "0.1.0"
