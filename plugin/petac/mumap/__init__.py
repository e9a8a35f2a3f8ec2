"""From a PET sinogram to a mu-map."""
