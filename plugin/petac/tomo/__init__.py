"""Projection geometry, projectors and filtered back-projection, shared by CT and PET."""
