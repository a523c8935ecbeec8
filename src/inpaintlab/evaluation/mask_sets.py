"""The masks under which a protocol scores some images."""

import logging

from inpaintlab.builders import mask_sampler
from inpaintlab.config.schema import Protocol
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import GivenMasks, ItemMasks
from inpaintlab.images.listing import Listing
from inpaintlab.masks import MaskFolder, Mixture, Sampler

log = logging.getLogger(__name__)


def mask_sets(protocol: Protocol, images: Listing) -> dict[str, Sampler]:
    """A run's paired masks stand in for the protocol's, if each of the images has one."""
    sets = {name: _for_images(mask_sampler(part), images) for name, part in protocol.masks.items()}
    if protocol.own_masks == "of the dataset" and isinstance(images, Items) and has_masks(images):
        return {"given": ItemMasks(images)}
    if not isinstance(protocol.own_masks, dict):
        return sets
    own = _for_images(mask_sampler(protocol.own_masks), images)
    try:
        if isinstance(own, GivenMasks):
            own.partners.require_all(images)
    except InpaintlabError as error:
        log.warning(f"{error}. Validation uses the masks {', '.join(sets)} instead.")
        return sets
    return sets | {"folder": own} if "folder" in sets else {"given": own}


def _for_images(sampler: Sampler, images: Listing) -> Sampler:
    if isinstance(sampler, Mixture) and sampler.paired:
        return Mixture([_for_images(regime, images) for regime in sampler.regimes], sampler.shares.tolist())
    if isinstance(sampler, MaskFolder) and sampler.paired:
        return GivenMasks(sampler.partners(images.folder.name, images), sampler.rule)
    return sampler
