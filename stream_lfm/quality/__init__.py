"""How good the lists are in production: live hit rates, and clicks on what was shown."""
