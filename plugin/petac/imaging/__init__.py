"""Volumes with their geometry, and the file formats that hold them."""
