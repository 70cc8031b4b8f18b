"""What an NCCL group does with a collective: its refusals, and the Gloo calls that give its result."""
