"""The one guard on all that is written: no input, and no work of the user's, is lost to an output."""
