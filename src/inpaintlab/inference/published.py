"""Published models that can be named in place of a weights file. Each is downloaded and converted once."""

import logging
from pathlib import Path

from filelock import FileLock

from inpaintlab.components import PUBLISHED
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.lama_files import read_lama
from inpaintlab.inference.weights import save_weights
from inpaintlab.progress import waiting
from inpaintlab.storage.records import cache_folder

log = logging.getLogger(__name__)


def published_weights(name: str) -> Path:
    """The weights file of a published model, in the cache."""
    model, path = PUBLISHED[name], cache_folder("models") / f"{name}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            return path
        from huggingface_hub import hf_hub_download

        log.warning(f"Downloading {name} from {model.repository} on Hugging Face. It is {model.credit}.")
        try:
            archive = Path(hf_hub_download(model.repository, model.file))
        except Exception as error:  # The hub client and its HTTP library share no base class.
            reason = str(error).strip().partition("\n")[0]
            raise InpaintlabError(
                f"{name} could not be downloaded ({reason}). "
                f"With a copy of {model.file}, run: inpaintlab convert lama {model.file} -o {path}"
            ) from error
        with waiting("converting"):
            save_weights(path, *read_lama(archive))
    return path
