"""The part of the petac Results module that needs no Qt."""
