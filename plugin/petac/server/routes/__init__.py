"""The routes of MONAI Label's protocol, and the few that petac adds under /petac."""
