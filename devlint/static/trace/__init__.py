"""What the models record and the rules read: events, and the abstract values that they carry."""
