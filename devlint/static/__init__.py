"""The static analyser. It never imports torch or the code that it checks."""
