"""How libraries tell a process its rank, and which of their calls wait for every rank."""

from __future__ import annotations

from devlint.knowledge.torch_api import words

# "rank" counts through all the nodes, and "local_rank" starts again on each.
VARIABLES = {
    **dict.fromkeys(("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"), "rank"),
    **dict.fromkeys(("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"), "local_rank"),
}
# Attributes of Lightning's and Accelerate's objects that hold a rank, and those that say whether it is 0.
NUMBERS = {"global_rank": "rank", "process_index": "rank", "local_process_index": "local_rank"}
FLAGS = {"is_global_zero": "rank", "is_main_process": "rank", "is_local_main_process": "local_rank"}
SIZES = words("num_processes world_size")  # Those that count the ranks.
# The methods of those objects that wait. Accelerate's `save_state` does so only for a sharded model.
WAITING_METHODS = words(
    """barrier wait_for_everyone save_checkpoint all_gather all_reduce broadcast gather gather_for_metrics reduce
    pad_across_processes consolidate_state_dict"""
)
BARRIERS = words("barrier monitored_barrier wait_for_everyone")
# Whatever has one of these is such an object.
ALWAYS_WAITING = BARRIERS | {"consolidate_state_dict"}
# Context managers whose body runs on the first rank, and only then on the others.
GOES_FIRST = words("main_process_first local_main_process_first rank_zero_first")
# Decorators that skip a function on every rank but the first.
FIRST_RANK_ONLY = words("rank_zero_only on_main_process on_local_main_process")

# Functions that wait, with the position of the argument that can narrow them to a group of ranks.
WAITING_FUNCTIONS: dict[str, int | None] = {
    f"torch.distributed.{name}": position
    for position, names in {
        0: "barrier monitored_barrier",
        2: """all_reduce broadcast all_gather all_gather_into_tensor all_gather_object broadcast_object_list
            all_to_all""",
        3: "reduce gather scatter gather_object scatter_object_list reduce_scatter reduce_scatter_tensor",
        4: "all_to_all_single",
        None: """checkpoint.save checkpoint.load checkpoint.async_save checkpoint.save_state_dict
            checkpoint.load_state_dict fsdp.FullyShardedDataParallel.optim_state_dict
            fsdp.FullyShardedDataParallel.full_optim_state_dict fsdp.FullyShardedDataParallel.summon_full_params""",
    }.items()
    for name in names.split()
} | dict.fromkeys(f"accelerate.utils.{name}" for name in words("wait_for_everyone gather gather_object broadcast"))
NARROWING_KEYWORDS = ("group", "process_group", "no_dist")
# Any of them, as a call spells it.
WAITING_NAMES = WAITING_METHODS | {name.rpartition(".")[2] for name in WAITING_FUNCTIONS} - words(
    "save load load_state_dict"
)

LOOPBACK = ("localhost", "127.0.0.1")
