"""The simulator, compared with torch's real CUDA host code. README.md says how."""
