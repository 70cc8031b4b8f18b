"""Each check reads live objects and returns findings. None raises, warns or changes anything."""
