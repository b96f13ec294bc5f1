"""The release number, which builds and saved results both read."""

__version__ = "0.2.0"
