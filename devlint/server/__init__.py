"""`devlint server`. One process speaks the protocol, and a worker below it does all the analysis.

So the editor is always answered, work that has gone stale can be stopped, and no file can end the server.
"""
