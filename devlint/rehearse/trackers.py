"""Keep a rehearsal off experiment trackers and hubs. Whatever else would send data over HTTP is refused."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from devlint.launch.ledger import Ledger
from devlint.live import frames
from devlint.live.patching import Patches

TURNED_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_READING = ("GET", "HEAD", "OPTIONS")
_HUB_QUERY = "/paths-info/"  # The hub takes this question as a POST.
_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder")
_HUB_CHANGES = (
    *("create_repo", "delete_repo", "create_branch", "create_tag", "update_repo_settings"),
    *("preupload_lfs_files", "upload_large_folder", *_COMMITS),
)

Function = Callable[..., Any]


def install(patches: Patches, ledger: Ledger) -> None:
    def instead(what: str, result: object = None) -> Function:
        def skip(original: Function, /, *args: Any, **kwargs: Any) -> object:
            ledger.note("turned off", what)
            return result

        return skip

    def disabled(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        ledger.note("turned off", "Weights & Biases")
        os.environ["WANDB_MODE"] = "disabled"  # The program may have set it.
        run = original(*args, **{**kwargs, "mode": "disabled"})
        os.makedirs(run.dir, exist_ok=True)  # Jobs save there, and a run that is turned off does not make it.
        return run

    def local_store(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        ledger.note("turned off", "MLflow's server")
        return original(os.path.abspath("mlruns"))  # It is in the scratch folder.

    def wandb(module: ModuleType) -> None:
        patches.wrap(module, "init", disabled)
        patches.wrap(module, "login", instead("Weights & Biases", True))

    def hub(module: ModuleType) -> None:
        for name in _HUB_CHANGES:
            patches.wrap(module.HfApi, name, functools.partial(_answer_for_the_hub, ledger, module, name))
            if bound := getattr(module, name, None):  # The module's functions are methods of one instance.
                patches.set(module, name, getattr(bound.__self__, name))

    def refuse(owner: Function, name: str, request: Function) -> Callable[[ModuleType], None]:
        return lambda module: patches.wrap(owner(module), name, functools.partial(_refuse_to_send, ledger, request))

    def of_httpx(request: Any, /, *args: Any, **kwargs: Any) -> tuple[str, object]:
        return request.method, request.url

    def of_others(method: str, url: object = "", *args: Any, **kwargs: Any) -> tuple[str, object]:
        return method, url

    push = instead("uploads to the Hugging Face Hub")
    patches.on_import("wandb", wandb)
    patches.on_import("mlflow.tracking._tracking_service.utils", lambda it: patches.wrap(it, "_get_store", local_store))
    patches.on_import("huggingface_hub.hf_api", hub)
    patches.on_import("huggingface_hub.hub_mixin", lambda it: patches.wrap(it.ModelHubMixin, "push_to_hub", push))
    patches.on_import("transformers.utils.hub", lambda it: patches.wrap(it.PushToHubMixin, "push_to_hub", push))
    patches.on_import("http.client", refuse(lambda it: it.HTTPConnection, "putrequest", of_others))
    patches.on_import("aiohttp.client", refuse(lambda it: it.ClientSession, "_request", of_others))
    for package in ("httpx", "httpx2"):
        patches.on_import(package, refuse(lambda it: it.HTTPTransport, "handle_request", of_httpx))
        patches.on_import(package, refuse(lambda it: it.AsyncHTTPTransport, "handle_async_request", of_httpx))


def _answer_for_the_hub(
    ledger: Ledger, hub: ModuleType, name: str, original: Function, api: Any, /, *args: Any, **kwargs: Any
) -> object:
    from concurrent.futures import Future

    ledger.note("turned off", "uploads to the Hugging Face Hub")
    repository = str(kwargs.get("repo_id") or (args[0] if args and name == "create_repo" else "model"))
    url = f"{api.endpoint}/{repository if '/' in repository else f'rehearsal/{repository}'}"
    result = hub.RepoUrl(url, endpoint=api.endpoint) if name == "create_repo" else None
    if name in _COMMITS:
        commit = "0" * 40
        result = hub.CommitInfo(
            commit_url=f"{url}/commit/{commit}", commit_message="", commit_description="", oid=commit
        )
    if not kwargs.get("run_as_future"):
        return result
    future: Future[object] = Future()
    future.set_result(result)
    return future


def _refuse_to_send(
    ledger: Ledger, request: Function, original: Function, client: object, /, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    method, url = request(*args, **kwargs)
    if method.upper() in _READING or _HUB_QUERY in str(url):
        return original(client, *args, **kwargs)
    # Not the address, which may hold a token.
    place = frames.user_place()
    ledger.note("refused", f"an HTTP {method.upper()}" + (f" at {place}" if place else ""))
    raise ConnectionRefusedError("a rehearsal sends no data; `--allow uploads` lets it")
