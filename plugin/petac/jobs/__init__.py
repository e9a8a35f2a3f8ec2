"""Whole jobs, from input files to a result folder, for the command line, the server and scripts."""
