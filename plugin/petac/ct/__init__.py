"""Metal artefact reduction, HU to mu, and the CT simulator."""
