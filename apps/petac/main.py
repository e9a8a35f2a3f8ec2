"""For `monailabel start_server --app apps/petac --studies DIR|URL`."""

from petac.server.app import PetacApp

__all__ = ["PetacApp"]
