"""What the simulator adds to a TorchScript archive, which torch's C++ code writes with "cpu" for every tensor."""

DEVICE_FILE = "devlint-simulated-device-v1"  # An extra member that holds the simulated device's name.
