"""PET attenuation maps from a CT with metal, or from the sinogram alone."""
