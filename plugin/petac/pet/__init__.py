"""PET scanners, sinograms, reconstruction and simulation."""
