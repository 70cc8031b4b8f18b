"""What every other part shares: tags on storages, the options, the machine, and its layers."""
