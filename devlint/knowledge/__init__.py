"""What devlint knows, as data: its rules, and what libraries do with devices. It needs only the standard library."""
