"""Stand-ins for the parts of torch that no mode can reach. Each module has an `install(patches)`."""
