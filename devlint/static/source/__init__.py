"""Finding, decoding and parsing files and notebooks, and lowering them to the IR."""
