"""`devlint rehearse`: a whole job, made short, on simulated GPUs, with nothing changed on disk.

The parent has no torch. `rehearsal` decides which runs of the job are needed, `job` makes one, and `outcome` judges
them. In each of the job's processes, `inside` starts the shortening, the observers, and what keeps it from the outside.
"""
