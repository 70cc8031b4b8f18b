"""Keep a program from changing the files that were there before it. New files are real, except in a rehearsal.

Terms:

- An *original* is a file, link or folder that the run did not make.
- A path is *covered* once the program has changed or deleted the original there. It then stands for the path of the
  same name in the `scratch` folder, and so does everything below it.
- The *view* is what the program sees: the real tree, with the covered paths swapped.

The `journal` tells every process which paths are new and which are covered, and the `overlay` acts on that. `calls`
sends Python's file functions through it, and `native` those of libraries that open files in compiled code. An original
is only ever read, so there is nothing to put back after a crash.
"""
