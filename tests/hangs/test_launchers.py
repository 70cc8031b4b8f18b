"""Launchers in a rehearsal. The address that a job names is a listener of the test's own, which nothing may reach."""

import json
import socket
import sys
import textwrap

import click
import pytest

from devlint.cli import job_options
from devlint.launch import ledger, verdict
from devlint.launch.options import Options
from devlint.live.findings import Finding, Offender
from devlint.rehearse import ranks
from devlint.rehearse.runs import Request, Run, Runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NCCL exists only on Linux")

# What a rehearsal starts in each process, with the rest left out, so that the process can be a preloaded one.
PRELUDE = """\
import json, os, types, torch, torch.distributed as dist
from devlint.launch.ledger import Ledger
from devlint.live.patching import Patches
from devlint.rehearse import launchers
options = types.SimpleNamespace(ledger=os.getcwd(), nodes={nodes}, is_hollow=False)
this = types.SimpleNamespace(options=options, ledger=Ledger("."), main_pid=os.getpid())
launchers.at_start(Patches(), this), launchers.with_torch(Patches(), this)
"""
WORKER = """
    import json, os, sys
    names = "RANK LOCAL_RANK GROUP_RANK LOCAL_WORLD_SIZE WORLD_SIZE MASTER_ADDR".split()
    os.write(1, json.dumps([*(os.environ[name] for name in names), *sys.argv[1:]]).encode() + b"\\n")
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def inside(python):
    def inside(source, nodes=None):
        files = {"main.py": PRELUDE.format(nodes=nodes) + textwrap.dedent(source), "worker.py": WORKER}
        return python("main.py", files=files, env={"GLOO_SOCKET_IFNAME": "absent0"})

    return inside


@pytest.mark.preloaded
@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (2, "--master-port {port}"),
        (None, "--nnodes 2:4 --rdzv-backend c10d --rdzv-endpoint localhost:{port}"),
        (None, "--nnodes 64 --node-rank 3 --master-addr localhost --master-port {port}"),
    ],
)
def test_one_torchrun_starts_the_ranks_of_two_nodes(inside, port, nodes, options):
    words = [*options.format(port=port).split(), "--nproc-per-node=2", "worker.py"]
    result = inside(f"import torch.distributed.launch as it; it.main({words})", nodes)
    expected = [[*map(str, (at, at % 2, at // 2, 2, 4)), "127.0.0.1", f"--local-rank={at % 2}"] for at in range(4)]
    assert sorted(map(json.loads, result.stdout.splitlines())) == expected, result.stderr


@pytest.mark.preloaded
def test_accelerate_starts_the_ranks_of_all_its_machines(inside, port):
    pytest.importorskip("accelerate")
    words = "--multi_gpu --num_machines 2 --num_processes 2 --machine_rank 0 --main_process_ip localhost"
    words += f" --main_process_port {port} worker.py"
    result = inside(f"""
        from accelerate.commands import launch
        launch.launch_command(launch.launch_command_parser().parse_args({words.split()}))
    """)
    ranks = sorted(json.loads(line)[:3] for line in result.stdout.splitlines())
    assert ranks == [["0", "0", "0"], ["1", "0", "1"]], result.stderr


@pytest.mark.preloaded
def test_spawned_ranks_meet_here_and_are_not_left_waiting_for_other_machines(inside, port, tmp_path):
    result = inside(f"""
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="{port}")
        def work(rank, size):
            for url in ("env://", "tcp://localhost:{port}", f"file://{{os.getcwd()}}/absent/store"):
                dist.init_process_group("gloo", url, rank=rank, world_size=size)
                dist.barrier()
                dist.destroy_process_group()
        for size in (2, 4):
            torch.multiprocessing.start_processes(work, (size,), 2, start_method="fork")
            print("met", size, flush=True)
    """)
    assert (result.stdout, "a job of 4 ranks that starts only 2" in result.stderr) == ("met 2\n", True), result.stderr
    assert ledger.Ledger(tmp_path).notes("launcher") == {"mp.spawn": {"gpus": 2}}


def planned(tmp_path, job, arguments="main.py", gpus=None, nodes=None):
    """The plan that is kept, how many runs it took, and the doubts. `job` leaves in a ledger what a run would."""
    options, runs = Options(gpus, True, None, None, (), None, "raise", False, nodes=nodes), []

    def play(plan, give_up):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        book = ledger.Ledger(folder)
        job(book, plan)
        ending = verdict.Ending(137 if give_up(book) else 0)
        runs.append(Run(options, book, ending, verdict.gather(options, book, ending), ""))
        return runs[-1]

    request = Request(options, arguments.split())
    plan, run = ranks.first_run(request, play)
    assert run.ending.status == 0, "a run that was given up is no result"
    return plan.gpus, plan.added_torchrun, len(runs), bool(ranks.section(Runs(request, run)).doubts)


def steps(book, plan):
    book.counts[ledger.Count.STEPS] = 1


def logs_its_rank(book, plan):
    book.note("variable", "RANK")
    steps(book, plan)


def adapts(book, plan):
    if plan.added_torchrun:
        book.note("launcher", "torchrun", {"gpus": plan.gpus, "nodes": 2, "named": 1})
        book.note("group", "")
    logs_its_rank(book, plan)


def needs_torchrun(book, plan):
    book.note("variable", "RANK")
    adapts(book, plan) if plan.added_torchrun else book.record("crash", "KeyError: 'RANK'")


def needs_an_argument(book, plan):
    needs_torchrun(book, plan)
    if plan.added_torchrun:
        book.record("error", Finding("DVL022", "Duplicate GPU", "", [Offender("x", "cuda:0", "cuda:0")]))


def spawns(book, plan):
    book.note("launcher", "mp.spawn", {"gpus": 3})
    logs_its_rank(book, plan)


def lightning_on_two_nodes(book, plan):
    adapts(book, plan) if plan.added_torchrun else book.note("launcher", "Lightning", {"gpus": 4, "named": 2})


@pytest.mark.parametrize(
    ("job", "options", "expected"),
    [
        (steps, {}, (1, False, 1, False)),
        (steps, {"gpus": 2}, (2, False, 1, False)),
        (steps, {"nodes": 2}, (1, False, 3, True)),
        (logs_its_rank, {"gpus": 2}, (2, False, 3, False)),
        (adapts, {}, (1, False, 1, False)),
        (adapts, {"gpus": 4}, (4, True, 2, False)),
        (adapts, {"nodes": 2}, (2, True, 2, False)),
        (needs_torchrun, {}, (2, True, 2, False)),
        (needs_torchrun, {"gpus": 0}, (0, False, 1, False)),
        (needs_an_argument, {"gpus": 2}, (2, False, 2, False)),
        (spawns, {}, (3, False, 2, False)),
        (spawns, {"gpus": 2, "nodes": 2}, (2, False, 1, True)),
        (lightning_on_two_nodes, {}, (4, True, 3, False)),
        (steps, {"arguments": "-m torch.distributed.run --nproc_per_node=4 main.py"}, (4, False, 1, False)),
        (steps, {"arguments": "-m torch.distributed.run --nproc-per-node gpu main.py"}, (2, False, 1, False)),
        (steps, {"arguments": "-m accelerate.x --num_machines 2 --num_processes 6 main.py"}, (3, False, 1, False)),
        (steps, {"arguments": "main.py --num-processes 6"}, (1, False, 1, False)),
    ],
)
def test_the_gpus_and_the_launcher_follow_from_what_the_job_does(tmp_path, job, options, expected):
    assert planned(tmp_path, job, **options) == expected


def test_a_launcher_is_named_as_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert job_options.arguments_of(["torchrun", "train.py"], False) == [*ranks.TORCHRUN, "train.py"]
    with pytest.raises(click.UsageError, match="only `accelerate launch`"):
        job_options.arguments_of(["accelerate", "config"], False)
    (tmp_path / "torchrun").touch()
    assert job_options.arguments_of(["torchrun"], False) == ["torchrun"]
