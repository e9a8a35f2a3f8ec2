"""The MONAI Label app: the only code that imports monailabel."""
