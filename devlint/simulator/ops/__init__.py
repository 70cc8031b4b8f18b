"""The two torch modes that place and check every operation, and the rules they apply."""
