"""What PyTorch and the libraries around it do, built on the tables in `torch_api`."""
