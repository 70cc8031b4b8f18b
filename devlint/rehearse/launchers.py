"""In each process: keep a job's ranks on this machine, whatever it names, and note what its launcher asks for.

Ranks meet through a file in the ledger, so no address is looked up, no port is taken, and a real job on this machine
cannot be joined. One torchrun starts the ranks of all the nodes.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import os
import socket
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from devlint.launch import writing
from devlint.launch.ledger import Ledger
from devlint.launch.member import Member
from devlint.live import frames
from devlint.live.patching import Patches

LOOPBACK = "127.0.0.1"
VARIABLES = frozenset(["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"])
_MOST_RANKS = 16  # Each is a process that holds torch. Beyond this, two nodes stand for all.
_MOST_HOLLOW_RANKS = 4  # Without values, one process plays the first rank of a larger job.
_SPAWNED = "DEVLINT_SPAWNED"  # How many ranks the parent started, where it is none itself.
_RENDEZVOUS = "torch.distributed.rendezvous"

Function = Callable[..., Any]


def at_start(patches: Patches, this: Member) -> None:
    def on_import(name: str, patch: Callable[[Patches, Member, ModuleType], None]) -> None:
        patches.on_import(name, functools.partial(patch, patches, this))

    patches.wrap(type(os.environ), "__getitem__", functools.partial(_look_up, this))
    on_import("accelerate.utils", _accelerate)
    for package in ("lightning.fabric", "lightning_fabric"):
        on_import(package, _lightning)


def with_torch(patches: Patches, this: Member) -> None:
    dist, mp = sys.modules["torch.distributed"], sys.modules["torch.multiprocessing"]
    patches.wrap(
        sys.modules["torch.multiprocessing.spawn"], "start_processes", functools.partial(_spawn, this), also=mp
    )
    if dist.is_available():
        rendezvous = sys.modules[_RENDEZVOUS]
        patches.set(rendezvous, "FileStore", functools.partial(_store, this))
        patches.set(rendezvous, "_create_c10d_store", lambda _, port, rank, size, *more: _store(this, port, size))
        patches.wrap(dist.TCPStore, "__init__", _own_store)
        patches.wrap(dist.distributed_c10d, "_new_process_group_helper", functools.partial(_new_group, this))
        patches.on_import(
            "torch.distributed.launcher.api",
            lambda api: patches.wrap(api, "launch_agent", functools.partial(_torchrun, this)),
        )


def _look_up(this: Member, get: Function, environment: object, key: object, /) -> Any:
    __tracebackhide__ = True
    if isinstance(key, str) and key in VARIABLES:
        asker = next((stop for stop in frames.stack() if stop.author != "python"), None)
        if asker and (asker.author == "user" or asker.frame.f_globals.get("__name__") == _RENDEZVOUS):
            _note_once(this.ledger, key)
    return get(environment, key)


@functools.cache
def _note_once(ledger: Ledger, variable: str) -> None:
    ledger.note("variable", variable)


def _refuse(what: str, advice: str) -> NoReturn:
    from devlint.simulator.errors import cannot_simulate

    raise cannot_simulate(what, advice)


# Meeting


def _store(this: Member, address: object, size: int) -> Any:
    from torch._C._distributed_c10d import FileStore

    is_alone = os.getpid() == this.main_pid and len(writing.processes(below=True)) == 1
    started = 1 if is_alone else int(os.environ.get(_SPAWNED, size))
    if started < size:
        advice = "Give the job a world size that one machine fills, or start it with torchrun."
        _refuse(f"a job of {size} ranks that starts only {started} of them itself", advice)
    path = os.path.join(this.options.ledger, hashlib.sha256(repr(address).encode()).hexdigest())
    # An address is used again when a job starts its groups again. With -1 the file is never removed.
    attempt = (FileStore(f"{path}.arrivals", -1).add("ranks", 1) - 1) // size if size > 0 else 0
    return FileStore(f"{path}-{attempt}.store", -1)


def _own_store(create: Function, store: object, /, host_name: str, *args: Any, **kwargs: Any) -> None:
    create(store, LOOPBACK, *args, **kwargs)


def _new_group(this: Member, create: Function, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if sys.platform != "win32":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    if args and args[0] > 1:
        this.ledger.note("group", "")
    return create(*args, **kwargs)


# Launchers


def _spawn(this: Member, start: Function, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call = inspect.signature(sys.modules["torch.multiprocessing"].start_processes).bind(*args, **kwargs)
    call.apply_defaults()
    ranks = call.arguments["nprocs"]
    if "TORCHELASTIC_RUN_ID" in os.environ:  # Each of torchrun's workers starts its share.
        return start(*args, **kwargs)
    # One rank on one GPU is most likely one for each GPU, and alone it can show no hang.
    this.ledger.note("launcher", "mp.spawn", {"gpus": max(ranks, 2)})
    if call.arguments["join"]:
        os.environ[_SPAWNED] = str(ranks)
    try:
        return start(*args, **kwargs)
    finally:
        os.environ.pop(_SPAWNED, None)


def _torchrun(this: Member, launch: Function, config: Any, entrypoint: Any, args: list[Any], **more: Any) -> Any:
    """Accelerate and `torch.distributed.launch` come here too."""
    __tracebackhide__ = True
    from torch._C._distributed_c10d import HashStore
    from torch.distributed.elastic.agent.server import local_elastic_agent
    from torch.distributed.elastic.rendezvous import static_tcp_rendezvous

    each, named = config.nproc_per_node, config.min_nodes
    is_alone = this.options.is_hollow and (this.options.nodes or named) * each > _MOST_HOLLOW_RANKS
    nodes = this.options.nodes or (named if is_alone or named * each <= _MOST_RANKS else min(named, 2))
    this.ledger.note("launcher", "torchrun", {"gpus": each, "nodes": nodes, "named": named, "is_alone": is_alone})
    with socket.create_server((LOOPBACK, 0)) as server:
        port = server.getsockname()[1]
    config = dataclasses.replace(
        config,
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=1 if is_alone else nodes * each,
        rdzv_backend="static",
        rdzv_endpoint=f"{LOOPBACK}:{port}",
        rdzv_configs={"rank": 0},
        local_addr=LOOPBACK,
        max_restarts=0,  # A restart would only fail again.
    )
    with Patches() as patches:
        patches.set(static_tcp_rendezvous, "TCPStore", lambda *_, **__: HashStore())
        patches.wrap(local_elastic_agent, "start_processes", functools.partial(_on_nodes, nodes, each, args))
        return launch(config, entrypoint, args, **more)


def _on_nodes(nodes: int, each: int, words: list[Any], start: Function, /, **options: Any) -> Any:
    from torch.distributed.elastic.utils.api import macros

    from devlint.simulator.hollow.collectives import LONE_RANK

    for rank, environment in options["envs"].items():
        node, local_rank = divmod(rank, each)
        numbers = {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": each, "GROUP_RANK": node, "GROUP_WORLD_SIZE": nodes}
        if len(options["envs"]) < nodes * each:
            numbers |= {LONE_RANK: 1, "WORLD_SIZE": nodes * each, "ROLE_WORLD_SIZE": nodes * each}
        if nodes > 1 or LONE_RANK in numbers:
            environment.update({name: str(number) for name, number in numbers.items()})
        environment["TORCHELASTIC_USE_AGENT_STORE"] = "False"
        options["args"][rank] = tuple(macros.substitute(words, str(local_rank)))
    return start(**options)


def _accelerate(patches: Patches, this: Member, utils: ModuleType) -> None:
    def here(prepare: Function, args: Any) -> Any:
        args.deepspeed_multinode_launcher = "standard"  # torchrun. The others log in to the hosts.
        return prepare(args)

    def elsewhere(*_: object, **__: object) -> None:
        _refuse("a job that Accelerate sends to SageMaker or a TPU", "Use a configuration for GPUs.")

    patches.set(utils.launch, "is_port_in_use", lambda *_: False)
    patches.wrap(utils.launch, "prepare_deepspeed_cmd_env", here, also=utils)
    for name in ("prepare_sagemager_args_inputs", "prepare_tpu"):
        patches.wrap(utils.launch, name, elsewhere, also=utils)


def _lightning(patches: Patches, this: Member, fabric: ModuleType) -> None:
    def choose(check: Function, gpus: list[int], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        this.ledger.note("devices", str(gpus), max(gpus, default=0) + 1)
        return check(gpus, *args, **kwargs)

    def launch(validate: Function, cluster: Any, num_devices: int, num_nodes: int) -> Any:
        if not cluster.creates_processes_externally:
            this.ledger.note("launcher", "Lightning", {"gpus": num_devices, "named": num_nodes})
        return validate(cluster, num_devices, num_nodes)

    patches.wrap(fabric.utilities.device_parser, "_sanitize_gpu_ids", choose)
    patches.wrap(fabric.plugins.environments.LightningEnvironment, "validate_settings", launch)
