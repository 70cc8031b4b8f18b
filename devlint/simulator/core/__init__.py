"""What every other part shares: tags on storages, their origins, the machine, and undoable patches."""
