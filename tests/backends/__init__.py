"""Real servers for the tests, on loopback. `scripts/backends.sh` installs them."""
