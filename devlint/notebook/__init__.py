"""Running notebooks: the `%devlint` magic in a kernel, and `.ipynb` files under `run` and `rehearse`."""
