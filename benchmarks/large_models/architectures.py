"""Two training steps of each architecture at its full size, without values. Arguments choose among them."""

import collections
import resource
import signal
import sys
import time
import traceback

import timm
import torch
import torchvision
import transformers

from devlint.simulator import CannotSimulate, Simulation
from devlint.simulator.core.options import Options
from devlint.simulator.hollow import reads


def ids(*shape):
    return torch.randint(5, 1000, shape).cuda()


def images(size=224, batch=16):
    return torch.randn(batch, 3, size, size).cuda()


def text(length=512):
    tokens = ids(2, length)
    return {"input_ids": tokens, "labels": tokens}


def hugging_face(task, kind, inputs=text, **settings):
    def build():
        config = transformers.AutoConfig.for_model(kind, **settings)
        model = getattr(transformers, f"AutoModel{task}").from_config(config)
        return model, lambda: model(**inputs()).loss

    return build


def classifier(make, name, inputs=images):
    def build():
        model = make(name)

        def loss():
            scores = model(batch := inputs())
            scores = scores["out"].mean((2, 3)) if isinstance(scores, dict) else scores
            return torch.nn.functional.cross_entropy(scores, torch.randint(10, (len(batch),)).cuda())

        return model, loss

    return build


def vision(name):
    is_dense = name not in torchvision.models.list_models(torchvision.models) and name != "r3d_18"
    return torchvision.models.get_model(name, **({"weights_backbone": None} if is_dense else {}))


def detector(name):
    def build():
        model = vision(name)
        target = {"boxes": torch.tensor([[10.0, 20, 200, 300]]).cuda(), "labels": torch.tensor([3]).cuda()}
        return model, lambda: sum(model(list(images(600, 2)), [target, target]).values())

    return build


def pictures_and_labels():
    return {"pixel_values": images(), "labels": torch.randint(2, (16,)).cuda()}


def speech(name, *shape):
    return lambda: {name: torch.randn(2, *shape).cuda(), "labels": torch.randint(5, 30, (2, 40)).cuda()}


def captions():
    return {"input_ids": ids(16, 77), "pixel_values": images(), "return_loss": True}


CAUSAL = "llama mistral mixtral qwen2 qwen3_moe gemma2 phi3 gpt2 gpt_neox falcon opt olmoe"
TIMM = """
    vit_large_patch16_224 convnext_large swin_base_patch4_window7_224 efficientnet_b4 maxvit_base_tf_224 regnety_160
    beit_large_patch16_224 mixer_l16_224 nfnet_l0
"""
ARCHITECTURES = {
    **{f"transformers/{kind}": hugging_face("ForCausalLM", kind) for kind in CAUSAL.split()},
    "transformers/mamba": hugging_face("ForCausalLM", "mamba", lambda: text(16)),
    **{f"transformers/{kind}": hugging_face("ForMaskedLM", kind) for kind in ("bert", "deberta-v2", "modernbert")},
    "transformers/t5": hugging_face("ForSeq2SeqLM", "t5", decoder_start_token_id=0),
    "transformers/bart": hugging_face("ForSeq2SeqLM", "bart"),
    "transformers/whisper": hugging_face("ForSpeechSeq2Seq", "whisper", speech("input_features", 80, 3000)),
    "transformers/wav2vec2": hugging_face("ForCTC", "wav2vec2", speech("input_values", 80000)),
    "transformers/vit": hugging_face("ForImageClassification", "vit", pictures_and_labels),
    "transformers/clip": hugging_face("", "clip", captions),
    **{f"timm/{name}": classifier(timm.create_model, name) for name in TIMM.split()},
    **{
        f"torchvision/{name}": classifier(vision, name)
        for name in ("resnet152", "densenet201", "mobilenet_v3_large", "vit_h_14", "swin_v2_b", "deeplabv3_resnet101")
    },
    "torchvision/r3d_18": classifier(vision, "r3d_18", lambda: torch.randn(4, 3, 16, 112, 112).cuda()),
    **{f"torchvision/{name}": detector(name) for name in ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")},
}


def train(build):
    """The parameters, and how many of them got a gradient."""
    model, loss = build()
    optimizer = torch.optim.AdamW(model.cuda().train().parameters())
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        optimizer.step()
    sizes = [(each.numel(), each.grad is not None) for each in model.parameters()]
    return sum(size for size, _ in sizes), sum(size for size, has_gradient in sizes if has_gradient)


def give_up(*_):
    raise TimeoutError


def main():
    signal.signal(signal.SIGVTALRM, give_up)
    seen, outcomes = [], collections.Counter()
    reads.listeners.append(seen.append)
    for name, build in ARCHITECTURES.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        seen.clear()
        signal.setitimer(signal.ITIMER_VIRTUAL, 20)
        start = time.process_time()
        try:
            with Simulation(Options(1, values=False, memory="counted")):
                total, trained = train(build)
                peak = torch.cuda.max_memory_allocated() / 2**30
            outcome = "invented size" if any(read.use == "size" for read in seen) else "trained"
            details = f"{total / 1e6:,.0f}M parameters, {trained / total:.0%} with gradients, peak {peak:.1f} GiB"
        except CannotSimulate as error:
            outcome, details = "CannotSimulate", str(error)
        except Exception:
            outcome, details = "crashed", traceback.format_exc(-6)
        outcomes[outcome] += 1
        print(f"{name:45} {outcome:14} {time.process_time() - start:5.1f} s  {details}", flush=True)
    print(dict(outcomes), f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB of RAM at most")
    return outcomes["crashed"]


if __name__ == "__main__":
    sys.exit(main())
