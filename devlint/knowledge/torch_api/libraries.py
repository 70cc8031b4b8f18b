"""What other libraries do with tensors and modules."""

from __future__ import annotations

from devlint.knowledge.torch_api import words

# Never read, even where their source is at hand.
MODELLED = words("torch numpy")
# Modelled too, unless the project is their source. Examples are often kept in a plain folder with such a name.
FRAMEWORKS = words("lightning pytorch_lightning transformers accelerate torchmetrics deepspeed hydra timm")
# Packages whose functions move nothing that they are given.
HARMLESS = words(
    """builtins logging warnings os sys time math json yaml re random pathlib shutil pprint typing inspect gc datetime
    collections itertools operator string textwrap glob numpy scipy sklearn matplotlib seaborn pandas PIL cv2 tqdm
    wandb mlflow tensorboardX loguru rich pickle torch torchvision einops safetensors devlint"""
)
# Except these.
MAY_MOVE = ("torch.distributed.", "torch.ao.", "torch.quantization.", "torch.nn.parallel.", "torch.utils.swap_tensors")
# Their functions give tensors that are with the first operand.
OPERATION_HOMES = (
    "torch.nn.functional.",
    "torch.linalg.",
    "torch.fft.",
    "torch.special.",
    "torchvision.ops.",
    "torchvision.transforms.functional.",
    "torchvision.transforms.v2.functional.",
    "einops.",
)
# In `torchvision.ops`, with the parameters that must share a device.
BOX_OPERATIONS = {
    **dict.fromkeys(words("box_iou generalized_box_iou complete_box_iou distance_box_iou"), ("boxes1", "boxes2")),
    **dict.fromkeys(words("roi_align roi_pool ps_roi_align ps_roi_pool"), ("input", "boxes")),
    **dict.fromkeys(words("box_area box_convert clip_boxes_to_image remove_small_boxes"), ("boxes",)),
    "nms": ("boxes", "scores"),
    "batched_nms": ("boxes", "scores", "idxs"),  # `idxs` is moved for it, but only if there are few boxes.
    "deform_conv2d": ("input", "offset", "weight"),
}
# Methods that only record what they are given, on any object.
HARMLESS_METHODS = words(
    """debug info warning error log write format watch add_scalar add_graph add_histogram set_postfix set_description
    unscale_"""
)

# Classes that are an nn.Module and leave `.to()` as it is.
MODULE_BASES = words(
    """transformers.PreTrainedModel transformers.modeling_utils.PreTrainedModel
    diffusers.ModelMixin torch.jit.ScriptModule"""
)
# Class methods that build a module from a checkpoint.
RESTORERS = words("lightning.LightningModule.load_from_checkpoint")
# Bases that add nothing which matters here.
NEUTRAL_BASES = words(
    "builtins.object abc.ABC typing.Generic typing.Protocol typing.NamedTuple huggingface_hub.PyTorchModelHubMixin"
)
DATA_BASES = ("torch.utils.data.", "torchvision.datasets.", "lightning.LightningDataModule")
# Datasets and collators that give CPU tensors.
CPU_DATA = ("torchvision.datasets.", "torchaudio.datasets.", "transformers.DataCollator", "transformers.default_data")
CPU_READERS = words(
    """torchvision.io.read_image torchvision.transforms.functional.to_tensor
    torchvision.transforms.functional.pil_to_tensor torchvision.io.decode_image torchvision.io.read_file"""
)
# They give a CPU tensor, and then its rate.
SOUND_READERS = words("torchaudio.load torchaudio.sox_effects.apply_effects_file")
TO_TENSOR_TRANSFORMS = words("ToTensor PILToTensor")
# A model built by one of these is on the default device, and does not move its input.
MODEL_BUILDERS = ("torchvision.models.*", "timm.create_model", "timm.models.create_model")
# `from_pretrained` places the model itself if it gets one of these.
PLACING_KEYWORDS = words("device_map device load_in_8bit load_in_4bit quantization_config tp_plan")
MODEL_INPUTS = words("x input_ids attention_mask pixel_values labels inputs_embeds input_values")
# Parts of the names of transformers' classes that have an encoder, whose input `generate` does not move.
ENCODER_DECODERS = words("Seq2SeqLM SpeechSeq2Seq EncoderDecoder T5For BartForC Marian Pegasus Whisper M2M100 LEDFor")
# The starts of those whose heads do not move their labels.
LEAVE_LABELS = ("BertForSequence", "BertForToken", "DistilBertForSequence", "DistilBertForToken")
# Metrics that add to their state in place, so it must be on a GPU if their input is. Those with lists are not here.
SUMMING_METRICS = words(
    """Accuracy Precision Recall F1Score FBetaScore Specificity StatScores ExactMatch HammingDistance HingeLoss
    MeanSquaredError MeanAbsoluteError MeanSquaredLogError MeanAbsolutePercentageError PearsonCorrCoef
    ConcordanceCorrCoef PeakSignalNoiseRatio StructuralSimilarityIndexMeasure MeanMetric SumMetric MeanIoU"""
)
# These keep a matrix or run a network, so they also refuse CPU input once they are moved.
STRICT_METRICS = words(
    """ConfusionMatrix JaccardIndex CohenKappa MatthewsCorrCoef FrechetInceptionDistance KernelInceptionDistance
    InceptionScore LearnedPerceptualImagePatchSimilarity"""
)
# They run a module on example inputs: the position and name of those.
TRACERS = {
    "torch.jit.trace": (1, "example_inputs"),
    "torch.onnx.export": (1, "args"),
    "torch.export.export": (1, "args"),
    "thop.profile": (1, "inputs"),
}
RUNNABLE_TRACES = words("torch.jit.trace torch.export.export")
# They give back the module that they get, with the same parameters.
KEEP_MODULE = words(
    """torch.jit.script torch.nn.SyncBatchNorm.convert_sync_batchnorm torch.nn.utils.spectral_norm
    torch.nn.utils.weight_norm torch.nn.utils.parametrizations.spectral_norm
    torch.nn.utils.parametrizations.weight_norm"""
)

# NumPy functions that turn a tensor argument into an array. Others, like `np.shape`, ask the tensor itself.
NUMPY_CONVERTS = words(
    """array asarray asanyarray ascontiguousarray concatenate stack vstack hstack dstack column_stack append save savez
    savez_compressed savetxt unique where argsort sort argmax argmin median percentile quantile histogram bincount
    corrcoef cov dot matmul exp log log2 log10 sqrt abs square sin cos tanh isnan isinf isfinite maximum minimum clip
    round floor ceil cumsum diff allclose array_equal isclose expand_dims transpose tile pad average nanmean interp
    linalg.norm linalg.inv linalg.svd linalg.eig float32 uint8 testing.assert_allclose testing.assert_array_equal"""
)
# These call a tensor's own method, and convert only a list of tensors.
NUMPY_CONVERTS_LISTS = words("sum mean std var max min amax amin prod")
NUMPY_KEEPS_SHAPE = words("abs clip copy cos cumprod cumsum exp log log1p round sin sqrt square tanh")
NUMPY_FLOAT64 = words(
    "zeros ones empty eye identity linspace random.rand random.randn random.random random.normal random.uniform loadtxt"
)
NUMPY_ARRAYS = NUMPY_FLOAT64 | words(
    """array asarray ascontiguousarray arange full concatenate stack vstack hstack zeros_like ones_like bincount memmap
    random.permutation expand_dims tile pad fromfile frombuffer linalg.inv linalg.pinv outer diag repeat triu tril
    argsort sort unique cumsum hanning hamming logspace column_stack append"""
)
# Other functions that convert their arguments, by prefix.
CONVERTERS = (
    "sklearn.metrics.",
    "scipy.stats.",
    "scipy.special.",
    "scipy.signal.",
    "scipy.ndimage.",
    "scipy.linalg.",
    "scipy.spatial.distance.",
    "scipy.optimize.linear_sum_assignment",
    "seaborn.heatmap",
    "scipy.io.wavfile.write",
    "soundfile.write",
    "torchaudio.save",
)
PLOTS = words("plot scatter imshow hist bar barh matshow contour contourf pcolormesh semilogy loglog errorbar imsave")
ESTIMATOR_METHODS = words("fit fit_transform fit_predict transform predict predict_proba score partial_fit")

# These give options: values that a user may set to anything.
OPTION_READERS = words(
    """json.load json.loads yaml.safe_load yaml.load yaml.full_load tomllib.load toml.load omegaconf.OmegaConf.load
    omegaconf.OmegaConf.from_cli omegaconf.OmegaConf.merge tyro.cli builtins.input"""
)
OPTION_VALUES = words("sys.argv absl.flags.FLAGS wandb.config")
COMMAND_DECORATORS = ("hydra.", "click.", "typer.", "gin.", "pyrallis.", "draccus.")
# Their result depends on their arguments alone, so the same call names the same file or gives the same answer.
PURE = words(
    """os.path.join os.path.abspath os.path.expanduser os.path.dirname os.path.basename os.fspath pathlib.Path
    platform.system"""
)
FILE_TESTS = words("os.path.exists os.path.isfile os.path.isdir")
EXITS = words("sys.exit builtins.exit builtins.quit os._exit pytest.skip")
PASS_THROUGH = words(
    "tqdm.tqdm tqdm.tqdm_notebook rich.progress.track itertools.cycle itertools.islice random.sample random.choices"
)


STARTS_PROCESSES = words(
    """subprocess.run subprocess.call subprocess.check_* subprocess.get*output subprocess.Popen os.system os.popen
    os.exec* os.spawn* multiprocessing*.Process multiprocessing*.Pool multiprocessing.get_context
    torch.multiprocessing.Process torch.multiprocessing.Pool torch.multiprocessing.get_context
    concurrent.futures*.ProcessPoolExecutor"""
)
