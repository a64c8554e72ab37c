"""The logic of `./dev`. It runs on the host's Python before anything is installed: standard library only."""
