"""The guard, its explanations and the remedies.

`guard` turns a `scope` (what is guarded, and how) on and off. While any scope is on there is one `session`, which
`hooks` feeds with torch's events. The session keeps a `history` of who moved and loaded what, and runs the `checks`,
which only read, and return findings. The scopes decide whether a finding is raised, warned of or ignored.
"""
