"""What a rehearsal without values says of the values that it invented."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from devlint.live.frames import Place
from devlint.rehearse import flow

without_values = pytest.mark.skipif(sys.platform != "linux", reason="Windows computes values, and NCCL needs Linux")

# The value is read at the line marked `read`, which is called from the one marked `caller`. It decides each `branch`.
FLOWS = {
    "at once": """
        if loss.item() > 3:  # read branch
            stop()
    """,
    "only shown": """
        import torch
        print(f"{loss.item()}")  # read
        torch.save({"loss": 1}, path)
        if torch.cuda.is_available() and loss.requires_grad:
            pass
    """,
    "through variables": """
        for batch in batches:
            if mean < best:  # branch
                best = mean
            history.append(loss.item())  # read
            mean = sum(history) / len(history)
            if len(history) > 9 or best is None:
                break
        assert best < 1  # branch
        name = "good" if best < 2 else "bad"  # branch
    """,
    "to the caller and into a method": """
        class Stopper:
            def see(self, score):
                self.last = score
            def is_done(self):
                while self.last > 2:  # branch
                    pass
        def other(score):
            if score:
                pass
        def validate():
            score = loss.item()  # read
            log.see(score)
            return score
        result = validate()  # caller
        if result < best:  # branch
            pass
    """,
    "not to a caller that gets something else": """
        def train():
            print(loss.item())  # read
            return steps
        if train() > 3:  # caller
            pass
    """,
    "not to its neighbours in a dict, an object or a tuple": """
        def evaluate():
            mean = loss.item()  # read
            return {"loss": mean, "count": count}, step
        metrics, step = evaluate()  # caller
        state.best = metrics["loss"]
        checkpoint = {"best": state.best, "step": step}
        step, best = checkpoint["step"], checkpoint["best"]
        if step % 10 == 0 and state.epoch and metrics["count"]:
            if best < 1:  # branch
                pass
    """,
    "from other ranks": """
        dist.all_gather_object(everyone, mine)  # read
        assert len(set(everyone[1:])) or everyone[0]  # branch
    """,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("source", FLOWS.values(), ids=FLOWS)
def test_a_number_is_followed_to_the_conditions_that_it_decides(source, encoding, tmp_path):
    (path := tmp_path / "job.py").write_text(textwrap.dedent(source), encoding=encoding, newline="\r\n")

    def marked(word):
        lines = enumerate(source.split("\n"), 1)
        return [Place(str(path), number) for number, line in lines if word in line.partition("#")[2]]

    found = flow.branches(marked("read") + marked("caller"), is_condition=False)
    assert sorted({branch.place for branch in found}) == marked("branch")


JOB = """
    from safetensors.torch import load_file, save_file
    import torch
    model = torch.nn.Linear(1 << 16, 1 << 16).cuda()
    save_file(model.state_dict(), "model.safetensors")
    model.load_state_dict(load_file("model.safetensors"))
    optimizer = torch.optim.SGD(model.parameters())
    loss = model(torch.ones(1 << 16).cuda()).sum()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
    score = loss.item()
    if score == 1:
        loss.expand(2) + torch.ones(2)
"""


@without_values
def test_a_finding_that_an_invented_value_led_to_is_not_counted(rehearse, tmp_path):
    pytest.importorskip("safetensors")
    result = rehearse("--gpu-memory 80GiB", JOB, files={"model.safetensors": "real"})
    assert result.returncode == 3, result.stdout + result.stderr
    assert "Not counted, since a real run may not meet it" in result.stdout
    assert [line.split()[1] for line in result.stdout.splitlines() if line.startswith("  branch")] == ["main.py:12"]
    assert "may come from a value that was invented at main.py:12" in result.stdout.splitlines()[-1]
    assert (tmp_path / "model.safetensors").read_text() == "real"


@without_values
@pytest.mark.preloaded
def test_values_are_computed_on_request(rehearse):
    source = "import torch; print('sum', torch.ones(512, 512).cuda().sum().item())"
    result = rehearse("--gpu-memory 8GiB --values", source)
    assert "sum 262144.0" in result.stdout and "no values" not in result.stdout


@without_values
@pytest.mark.preloaded
def test_one_process_is_started_for_a_large_job(python):
    source = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1 << 15, 1 << 15).cuda())
        model(torch.ones(1 << 15).cuda()).sum().backward()
        torch.optim.SGD(model.parameters()).step()
        print("I am", dist.get_rank(), dist.get_world_size(), os.environ["LOCAL_WORLD_SIZE"])
    """
    command = "-m devlint rehearse --gpu-model H100 -m torch.distributed.run --nnodes 8 --nproc-per-node 8 main.py"
    result = python(*command.split(), files={"main.py": source})
    assert [line for line in result.stdout.splitlines() if line.startswith("I am")] == ["I am 0 64 8"]
    assert result.returncode == 0 and "One process played rank 0 of 64" in result.stdout


@without_values
@pytest.mark.preloaded
def test_nothing_that_is_kept_can_pass_for_real_values(rehearse, tmp_path):
    pytest.importorskip("numpy")
    source = """
        import os, numpy, torch
        os.environ["HF_DATASETS_CACHE"] = "hf"
        os.makedirs(cache := f"hf/set/default/1.0.0/{'0' * 16}", exist_ok=True)
        open(f"{cache}/cache-tokens.arrow", "w").close()
        model = torch.nn.Linear(512, 512).cuda()
        numpy.save("weight.npy", model.weight.detach().cpu().numpy())
        open(f"{cache}/cache-embeddings.arrow", "w").close()
        torch.save({"weight": model.weight[0].tolist()}, "lists.pt")
        torch.save(model.state_dict(), "model.pt")
        print("done", file=open("log.txt", "w"))
    """
    (tmp_path / "hf/set/default/1.0.0").mkdir(parents=True)
    result = rehearse("--gpu-memory 8GiB --keep-files", source)
    kept = Path(re.search(r"files +are in (\S+)", result.stdout)[1])
    names = {path.name for path in kept.rglob("*") if path.is_file()}
    shutil.rmtree(kept.parent)
    assert names == {"model.pt", "log.txt"}
    assert [path.name for path in tmp_path.rglob("*.arrow")] == ["cache-tokens.arrow"]
