"""What Python does: statements, expressions, calls, classes, containers and imports."""
