"""Has transformers load a causal model, with its weights in mapped files."""

import itertools
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from fp4run.study.system import StudyError, check_can_write_in


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")


def decoding_options(config: Any) -> dict[str, Any]:
    """The kernels of these two formats hide the routing, so transformers is to decode them."""
    method = (getattr(config, "quantization_config", None) or {}).get("quant_method")
    decoded = {"mxfp4": transformers.Mxfp4Config, "fp8": transformers.FineGrainedFP8Config}
    return {"quantization_config": decoded[method](dequantize=True)} if method in decoded else {}


def read_config(name: str) -> Any:
    if Path(name).exists() and not (Path(name) / "config.json").is_file():
        raise StudyError(f"{name}: it has no config.json; name a checkpoint folder")
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        fix = "name a model that transformers knows, by its folder or its Hugging Face name"
        raise StudyError(f"{name}: {first_line(error)}; {fix}") from error


def load_tokenizer(name: str) -> Any:
    read_config(name)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise StudyError(f"{name}: {first_line(error)}; put its tokenizer beside it") from error
    if len(tokenizer) <= len(tokenizer.get_added_vocab()):  # transformers has made an empty one
        raise StudyError(f"{name}: it has no vocabulary; put its tokenizer beside it")
    return tokenizer


def load_offloaded(auto: Any, name: str, config: Any, folder: Path, **options: Any) -> Any:
    """What transformers converts in the blocks goes to files, which last while they are mapped."""
    import accelerate  # noqa: F401, so that its absence is named

    with torch.device("meta"):
        empty = auto.from_config(config)
    blocks = find_blocks(empty, name)[0]
    tensors = itertools.chain(empty.state_dict(), dict(empty.named_buffers()))
    places = {own: "cpu" for own in tensors if not own.startswith(f"{blocks}.")} | {blocks: "disk"}
    warnings.filterwarnings("ignore", "The following device_map keys")  # they name tensors
    logging.getLogger("accelerate.big_modeling").setLevel(logging.ERROR)  # of what was asked for
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own:
        module, found = auto.from_pretrained(name, device_map=places, offload_folder=own, **options)
        for part in filter(lambda part: hasattr(part, "_hf_hook"), module.modules()):
            for leaf, tensor in list(part.named_parameters(recurse=False)):
                if tensor.is_meta:
                    setattr(part, leaf, torch.nn.Parameter(part._hf_hook.weights_map[leaf], False))
            del part._hf_hook, part.forward
    return module, found


def load_module(name: str, offload: Path | None) -> Any:
    config = read_config(name)
    multimodal = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    causal = multimodal or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.is_encoder_decoder or not causal:
        raise StudyError(f"{name}: {config.model_type} is not a causal model; name one that is")
    auto = getattr(transformers, "AutoModelFor" + ("ImageTextToText" if multimodal else "CausalLM"))
    options = {"dtype": torch.bfloat16, "output_loading_info": True, **decoding_options(config)}
    if offload:
        check_can_write_in(offload)
    try:
        module, found = (
            load_offloaded(auto, name, config, offload, **options)
            if offload
            else auto.from_pretrained(name, **options)
        )
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each library below it has kinds of its own
        fix = f"transformers must load it{f', with room in {offload}' if offload else ''}"
        raise StudyError(f"{name}: {first_line(error)}; {fix}") from error
    if found["missing_keys"]:
        raise StudyError(f"{name}: it lacks {min(found['missing_keys'])}; name a whole model")
    return module.requires_grad_(False)


def checkpoint_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(transformers.utils.cached_file(name, "config.json")).parent


def find_blocks(module: Any, name: str) -> tuple[str, torch.nn.ModuleList]:
    count = getattr(module.config.get_text_config(), "num_hidden_layers", None)
    decoder = set(module.get_decoder().modules())
    for path, own in module.named_modules():
        if own in decoder and isinstance(own, torch.nn.ModuleList) and len(own) == count:
            return path, own
    raise StudyError(f"{name}: it has no list of `num_hidden_layers` blocks; name another model")
