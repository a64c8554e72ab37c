"""Programs that `./dev` runs by path, under another interpreter or in another root. None imports devtools."""
