"""What the guard, the simulator and `devlint run` share. Importing it loads neither torch nor click."""
