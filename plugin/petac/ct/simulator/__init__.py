"""The parts of the CT simulator: patients, implants and the scanner."""
