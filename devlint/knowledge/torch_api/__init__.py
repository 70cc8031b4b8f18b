"""What PyTorch and the libraries around it do with devices, as tables. Nothing here imports them."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
